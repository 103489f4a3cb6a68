import unittest

from durations import seconds


class Seconds(unittest.TestCase):
    def test_one_part(self):
        self.assertEqual(seconds("5m"), 300)

    def test_several_parts(self):
        self.assertEqual(seconds("1h30m15s"), 5415)
