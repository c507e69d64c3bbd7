import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Outcomes } from '../../src/core/groups/outcomes.ts';
import { Spans } from '../../src/core/groups/spans.ts';

test('spans agree with a label for each offset, and join their equal neighbours', () => {
  const write = fc.tuple(fc.nat(20), fc.integer({ min: 1, max: 8 }), fc.constantFrom('a', 'b', null));
  fc.assert(
    fc.property(fc.array(write), (writes) => {
      const spans = new Spans();
      const labels = Array.from({ length: 30 }, () => null);
      for (const [start, length, label] of writes) {
        spans.write([[start, start + length, label]]);
        labels.fill(label, start, start + length);
      }
      expect(labels.map((_, offset) => spans.at(offset)?.[2] ?? null)).toEqual(labels);
      expect(spans.all).toHaveLength(labels.filter((label, at) => label && label !== labels[at - 1]).length);
      const unlabelled = [...spans.gapsIn([0, 30])].reduce((sum, [start, end]) => sum + end - start, 0);
      expect(unlabelled).toBe(labels.filter((label) => !label).length);
    }),
  );
});

test('past their bound, the oldest outcomes become unknown, and none looks handled', () => {
  const outcomes = new Outcomes();
  outcomes.apply({ rows: Array.from({ length: 10_500 }, (_, at) => [0, 2 * at, 2 * at + 1, 'skipped']) });
  const at = (offset: number) => outcomes.of({ queueId: 0, offset });
  expect([at(0), at(1), at(20_997), at(20_998)]).toEqual(['unknown', 'unknown', undefined, 'skipped']);
  expect([...outcomes.snapshot()][0].rows.length).toBeLessThanOrEqual(10_001);
});
