"""How the benchmark turns samples into a verdict."""

import sys
import unittest
from dataclasses import replace
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "bench"))

from svbench import rows, table  # noqa: E402
from svbench.machine import Failed  # noqa: E402
from svbench.sampling import Result, Sampler  # noqa: E402


class Series:
    """A probe that gives these figures in turn."""

    def __init__(self, *values):
        self.values = iter(values)

    def run(self, machine):
        return {"value": next(self.values)}


def result(unit, target, subject, *references, cache_lines=None):
    figures = [rows.Figure(Series(*values), "value") for values in (subject, *references)]
    row = rows.Row("row", unit, figures[0], tuple(figures[1:]), target)
    machine = mock.Mock()
    machine.program.side_effect = ({"line": value} for value in cache_lines or ())
    return Result(row, Sampler(machine, 3, cache_lines is not None).samples(row.probes))


class Arithmetic(unittest.TestCase):
    def test_the_ratio_is_the_median_of_each_samples_own(self):
        measured = result("ns", rows.at_most(1.5), (100, 900, 300), (50, 900, 100))
        self.assertEqual(measured.ratios, [1, 2, 3])
        self.assertTrue(measured.missed)
        self.assertIn("| 2.00 | 1.00-3.00 | at most 1.5 | **no** |", table.result_line(measured))

    def test_the_better_reference_counts(self):
        self.assertEqual(result("ns", None, (10,) * 3, (20,) * 3, (40,) * 3).ratios, [0.5] * 3)
        self.assertEqual(result("/s", None, (10,) * 3, (20,) * 3, (40,) * 3).ratios, [0.25] * 3)

    def test_a_sample_across_which_the_cache_line_moved_is_taken_again(self):
        measured = result("ns", None, (1, 999, 2, 3), (1, 1, 1, 1), cache_lines=(80, 85, 290, 280, 300))
        self.assertEqual(measured.ratios, [1, 2, 3])
        self.assertEqual(measured.cache_line, 285)

    def test_a_machine_that_never_holds_still_gives_no_figure(self):
        with self.assertRaises(Failed):
            result("ns", None, (1,) * 50, (1,) * 50, cache_lines=(80, 290) * 50)

    def test_the_short_table_turns_a_latency_into_a_speed(self):
        measured = result("ns", None, (200,) * 3, (100,) * 3)
        measured = Result(replace(measured.row, name="send-lat"), measured.samples)
        self.assertIn("| 200 ns | UCX over shared memory | 100 ns | 0.50 |", table.short_table([measured]))

    def test_every_headline_is_a_row(self):
        self.assertLessEqual(rows.HEADLINES.keys(), {row.name for row in rows.host_rows()})

    def test_a_bound_itself_meets_all_targets_but_below(self):
        targets = (rows.at_most(1), rows.at_least(1), rows.Target("below", 1))
        self.assertEqual([target.met_by(1) for target in targets], [True, True, False])


unittest.main()
