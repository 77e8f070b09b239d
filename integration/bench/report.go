//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// disturbedAbove is how many cores other work may use during a run that counts.
const disturbedAbove = 0.12

// results holds the runs of each case, by its name.
type results map[string][]figures

// play runs a scenario's cases in turn, and prints its tables.
func (b *bench) play(ctx context.Context, s scenario) (failures error) {
	got, failed, repeated, start := results{}, map[string]error{}, 0, time.Now()
	for run := range cmp.Or(b.runs, s.runs, 3) {
		for _, c := range s.cases {
			for failed[c.name] == nil && len(got[c.name]) == run && ctx.Err() == nil {
				began := time.Now()
				f, err := b.try(ctx, s.name+"-"+strings.Join(list(c.name), "-"), func(t *trial) error { return s.measure(t, c.load) })
				fmt.Fprintf(b.progress, "%s, %s, run %d: %.1f s, other work %.2f cores\n", s.name, c.name, run+1, time.Since(began).Seconds(), f[otherCores])
				switch {
				case err != nil:
					failed[c.name], failures = err, errors.Join(failures, err)
				case f[otherCores] > disturbedAbove && repeated < b.repeats:
					repeated++
				default:
					got[c.name] = append(got[c.name], f)
				}
			}
		}
	}
	fmt.Fprintf(b.out, "\n## %s\n\n%s.\n\n", s.name, s.about)
	got.printFigures(b.out, s)
	got.printTargets(b.out, s.targets)
	for _, c := range s.cases {
		if err := failed[c.name]; err != nil {
			cause, _, _ := strings.Cut(err.Error(), "\n")
			fmt.Fprintf(b.out, "\n**Failed:** %s\n", cause)
		}
	}
	fmt.Fprintf(b.out, "\nTook %.0f s. Runs repeated: %d. A `!` marks a run in which other work used over %g cores.\n", time.Since(start).Seconds(), repeated, disturbedAbove)
	return failures
}

func (r results) printFigures(w io.Writer, s scenario) {
	printHead(w, slices.Concat([]string{"Case"}, s.columns, []string{"Other work in each run, cores"})...)
	for _, c := range s.cases {
		cells := []string{c.name}
		for _, column := range s.columns {
			switch values := r.values(c.name, column); len(values) {
			case 0:
				cells = append(cells, "-")
			case 1:
				cells = append(cells, number(values[0]))
			default:
				cells = append(cells, fmt.Sprintf("%s (%s-%s)", number(median(values)), number(slices.Min(values)), number(slices.Max(values))))
			}
		}
		var others []string
		for _, cores := range r.values(c.name, otherCores) {
			text := fmt.Sprintf("%.2f", cores)
			if cores > disturbedAbove {
				text += "!"
			}
			others = append(others, text)
		}
		printRow(w, append(cells, strings.Join(others, ", "))...)
	}
}

func (r results) printTargets(w io.Writer, targets []target) {
	var rows [][]string
	for _, t := range targets {
		ours, theirs := r.values(t.of, t.figure), r.values(t.against, t.figure)
		if len(ours) == 0 || t.against != "" && len(theirs) == 0 {
			continue
		}
		figure, what, value := t.figure, t.of, median(ours)
		if t.per > 0 {
			figure, what, value = "KiB/active root", t.of+" - "+t.against, (value-median(theirs))*1024/float64(t.per)
		} else if t.against != "" {
			what, value = t.of+" / "+t.against, value/median(theirs)
		}
		goal, met := "at most "+number(t.bound), verdict(value <= t.bound)
		if t.atLeast {
			goal, met = "at least "+number(t.bound), verdict(value >= t.bound)
		} else if t.bound == 0 {
			goal, met = "-", "-"
		}
		rows = append(rows, []string{figure, what, number(value), goal, met})
	}
	if len(rows) > 0 {
		fmt.Fprintln(w)
		printHead(w, "Figure", "Of", "Result", "Target", "Met")
	}
	for _, row := range rows {
		printRow(w, row...)
	}
}

func (r results) values(name, figure string) (values []float64) {
	for _, run := range r[name] {
		if value, ok := run[figure]; ok {
			values = append(values, value)
		}
	}
	return values
}

func verdict(met bool) string {
	if met {
		return "yes"
	}
	return "**no**"
}

func printRow(w io.Writer, cells ...string) { fmt.Fprintf(w, "| %s |\n", strings.Join(cells, " | ")) }

func printHead(w io.Writer, cells ...string) {
	printRow(w, cells...)
	fmt.Fprintf(w, "|%s\n", strings.Repeat("---|", len(cells)))
}

// number keeps three digits, or all of those before the point.
func number(value float64) string {
	if math.Abs(value) >= 100 {
		return strconv.FormatFloat(value, 'f', 0, 64)
	}
	return strconv.FormatFloat(value, 'g', 3, 64)
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// percentiles returns the 50th and 99th by nearest rank, in milliseconds.
func percentiles(times []time.Duration) (middle, high float64) {
	slices.Sort(times)
	at := func(percent int) float64 { return times[(len(times)*percent+99)/100-1].Seconds() * 1000 }
	return at(50), at(99)
}
