from shop import Line, total


def test_an_empty_cart_costs_nothing():
    assert total([]) == 0


def test_each_line_counts_its_quantity():
    assert total([Line("lamp", 2500, 2), Line("bulb", 300)]) == 5300
