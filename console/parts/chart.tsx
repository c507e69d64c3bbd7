import type { VNode } from 'preact';
import { useEffect, useRef, useState } from 'preact/hooks';
import uPlot from 'uplot';
import { formatClock, formatCompact } from '../format.ts';
import { type Line, linesOf, type Sample } from '../history.ts';
import { words } from '../words/words.ts';
import { Count } from './layout.tsx';
import { NameLink } from './text.tsx';

/** A canvas does not follow the style sheet, so these suit both a light and a dark page. */
const COLOURS = ['#4c82f0', '#1fa98c', '#d9902a', '#a871e8', '#e0658f'];
const AXIS = { stroke: '#7d8696', font: '11px system-ui, sans-serif', ticks: { show: false } };
const HEIGHT_PX = 170;
const SPAN_SECONDS_MIN = 30;

export function Chart({ history, field }: { history: readonly Sample[]; field: 'rates' | 'lags' }): VNode {
  const box = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot | undefined>(undefined);
  const [pointed, setPointed] = useState<number | undefined>(undefined);
  const lines = linesOf(history, field);
  const legend = lines
    .map((line, index) => ({ ...line, colour: COLOURS[index] }))
    .sort((a, b) => (b.values.at(-1) ?? 0) - (a.values.at(-1) ?? 0));

  useEffect(() => {
    const element = box.current!;
    const chart = (plot.current = new uPlot(
      optionsOf(lines, element.clientWidth, setPointed),
      [[]],
      element,
    ));
    const observer = new ResizeObserver(() =>
      chart.setSize({ width: element.clientWidth, height: HEIGHT_PX }),
    );
    observer.observe(element);
    return () => {
      observer.disconnect();
      chart.destroy();
    };
  }, [lines.length]);

  useEffect(() => {
    plot.current!.setData([
      history.map(({ atMs }) => atMs / 1000),
      ...lines.map(({ values }) => [...values]),
    ]);
  }, [history]);

  return (
    <div class="chart">
      <div class="plot" ref={box} />
      <ul class="legend">
        {lines.length === 0 && <li>{words.overview.measuring}</li>}
        {legend.map(({ name, values, colour }) => (
          <li key={name}>
            <span class="swatch" style={{ background: colour }} />
            <NameLink kind={field === 'rates' ? 'topic' : 'group'} name={name} />
            <Count value={values.at(pointed ?? -1) ?? undefined} />
          </li>
        ))}
      </ul>
    </div>
  );
}

function optionsOf(
  lines: Line[],
  width: number,
  onPoint: (index: number | undefined) => void,
): uPlot.Options {
  return {
    width,
    height: HEIGHT_PX,
    padding: [8, 24, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false, y: false } },
    hooks: { setCursor: [({ cursor }) => onPoint(cursor.idx ?? undefined)] },
    scales: {
      x: { range: ({ data: [times] }) => timeRange(times[0], times[times.length - 1]) },
      y: { range: (_, __, max) => [0, Math.max(4, max * 1.15)] },
    },
    axes: [
      {
        ...AXIS,
        size: 26,
        space: 90,
        grid: { show: false },
        values: (_, ticks) => ticks.map((seconds) => formatClock(seconds * 1000)),
      },
      {
        ...AXIS,
        size: 48,
        grid: { stroke: '#7d869626', width: 1 },
        values: (_, ticks) => ticks.map(formatCompact),
      },
    ],
    series: [{}, ...lines.map((_, index) => ({ stroke: COLOURS[index], width: 2, points: { show: false } }))],
  };
}

function timeRange(first = Date.now() / 1000, last = first): [number, number] {
  return [Math.min(first, last - SPAN_SECONDS_MIN), last];
}
