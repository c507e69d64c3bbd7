// The linter says which layer may import which, and forbids circles at run time. It does not see those of types.
import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';

const CIRCLE_FILES_MAX = 4;

const imports = new Map(
  readdirSync('src', { recursive: true })
    .filter((file) => file.endsWith('.ts'))
    .map((file) => join('src', file))
    .map((file) => [
      file,
      [...readFileSync(file, 'utf8').matchAll(/(?:from |import\()'(\.[^']+)'/g)].map(([, path]) =>
        join(dirname(file), path),
      ),
    ]),
);

function reachedFrom(file) {
  const reached = new Set(imports.get(file));
  for (const next of reached) for (const further of imports.get(next) ?? []) reached.add(further);
  return reached;
}

test(`no circle of imports has more than ${CIRCLE_FILES_MAX} files, counting those of types`, () => {
  const reach = new Map([...imports.keys()].map((file) => [file, reachedFrom(file)]));
  expect(reach.get('src/broker.ts')).toContain('src/core/records.ts');

  const circles = [...reach].map(([file, reached]) =>
    [...reached].filter((other) => reach.get(other)?.has(file)).sort((a, b) => a.localeCompare(b)),
  );
  const large = circles.filter((circle) => circle.length > CIRCLE_FILES_MAX);
  expect([...new Set(large.map((circle) => circle.join(' ')))]).toEqual([]);
});
