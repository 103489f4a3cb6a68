import unittest

from ranges import pages


class Pages(unittest.TestCase):
    def test_single_pages(self):
        self.assertEqual(pages("1,4,7"), [1, 4, 7])

    def test_a_range_includes_both_ends(self):
        self.assertEqual(pages("1,3-5"), [1, 3, 4, 5])

    def test_a_backward_range_is_refused(self):
        self.assertRaises(ValueError, pages, "5-3")
