// Our SQL92 beside RocketMQ's own evaluator, on generated expressions and messages.
import fc from 'fast-check';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { hasCode } from '../../../src/model/errors.ts';
import { evaluate } from '../../../src/model/sql92/evaluate.ts';
import { parse } from '../../../src/model/sql92/parser.ts';
import { SqlFilter } from '../../../src/model/sql92/sql-filter.ts';
import { print } from '../../../src/model/sql92/syntax.ts';
import { read } from '../../support/manual.ts';
import { seeded } from '../../support/seeded.ts';
import { doubtfulExpression, messageProperties, validExpression } from '../../support/sql92-cases.ts';
import { Commands } from './support/commands.ts';
import { compileJava } from './support/java.ts';
import { classPath, clientClassPath } from './support/maven.ts';
import {
  ACCEPTED_ONLY_BY_US,
  DIFFERENCES,
  NUMBER_DIFFERENCES,
  REFUSED_ONLY_BY_US,
  TRAILING_TEXT,
  withoutRefusedLiterals,
} from './support/sql92-differences.ts';

const EXPRESSIONS = 6000;
const MESSAGES_EACH = 8;

/** Two differences need a pair of rare values, which not every seed brings together. */
const RARE_CASES: any[] = [
  [['n > m', true], [{ n: '9007199254740993', m: '9007199254740992' }]],
  [['n < m', true], [{ n: '-0.0', m: '0' }]],
];

let jvm: Commands;
beforeAll(async () => {
  const driver = await compileJava('driver', await clientClassPath('5.5.0'));
  const filter = await classPath(['org.apache.rocketmq:rocketmq-filter:5.5.0']);
  const classes = await compileJava('sql92', [...driver, ...filter]);
  jvm = await Commands.start({ classPath: classes, mainClass: 'Evaluator' });
});
afterAll(() => jvm?.child.kill());

/** Has no `results` if RocketMQ refuses the text. */
function askRocketMq(text: string, messages): Promise<{ results?: string[]; ignoresRest?: boolean }> {
  return jvm.call('judge', { text, messages });
}

const counts: Record<string, number> = {};
function count(what: string) {
  counts[what] = (counts[what] ?? 0) + 1;
}

async function compare(text: string, isValid: boolean, messages) {
  const theirs = await askRocketMq(text, messages);
  let filter;
  try {
    filter = new SqlFilter(text);
  } catch (error) {
    if (isValid || !hasCode(error, 'INVALID_ARGUMENT')) throw error;
    return count(theirs.results ? explainRefusal(error.message, theirs) : 'refused by both');
  }

  if (!theirs.results) {
    const repaired = withoutRefusedLiterals(filter.expression);
    expect(repaired, 'only RocketMQ refuses it').not.toBe(filter.expression);
    expect(await askRocketMq(repaired, [])).toHaveProperty('results');
    return count(ACCEPTED_ONLY_BY_US);
  }
  expect(theirs.ignoresRest, 'we accept what is trailing text to RocketMQ').toBe(false);
  // Our consumer may send the canonical text to a RocketMQ.
  expect((await askRocketMq(filter.expression, messages)).results).toEqual(theirs.results);

  const { condition } = parse(text);
  for (const [index, message] of messages.entries()) {
    const ours = String(evaluate(condition, message));
    expect(filter.matches(message)).toBe(ours === 'true');
    count('evaluations');
    if (ours === theirs.results[index]) count(ours);
    else await explainResult(condition, message);
  }
}

function explainRefusal(message: string, { ignoresRest = false }): string {
  if (ignoresRest) return TRAILING_TEXT;
  const name = Object.keys(REFUSED_ONLY_BY_US).find((name) => REFUSED_ONLY_BY_US[name]!.test(message));
  return name ?? expect.fail(`Only we refuse it: ${message}`);
}

/** The results may differ only if those of a single comparison do, and each that does must be a known difference. */
async function explainResult(condition, message) {
  let isExplained = false;
  for (const comparison of comparisonsIn(condition)) {
    const ours = String(evaluate(comparison, message));
    const theirs = (await askRocketMq(print(comparison), [message])).results![0]!;
    if (ours === theirs) continue;
    const place = `${print(comparison)} is ${ours} here and ${theirs} there, on ${JSON.stringify(message)}`;
    expect(['equals', 'ordering'], place).toContain(comparison.kind);
    const sides = [comparison.left, comparison.right].map(({ kind, name, spelling, value }) => ({
      text: String(kind === 'property' ? message[name] : (spelling ?? value)),
      isNumberLiteral: kind === 'number',
    }));
    const names = Object.keys(NUMBER_DIFFERENCES).filter((name) =>
      NUMBER_DIFFERENCES[name]!({ sides, ours, theirs }),
    );
    expect(names, place).toHaveLength(1);
    count(names[0]!);
    isExplained = true;
  }
  expect(isExplained, `only the whole differs, on ${JSON.stringify(message)}`).toBe(true);
  count('explained');
}

function comparisonsIn(node) {
  if (node.kind === 'NOT') return comparisonsIn(node.condition);
  if (node.conditions) return node.conditions.flatMap(comparisonsIn);
  if (node.kind !== 'between') return [node];
  return [
    { kind: 'ordering', left: node.left, operator: '>=', right: node.low },
    { kind: 'ordering', left: node.left, operator: '<=', right: node.high },
  ];
}

test('agrees with RocketMQ 5.5.0 but for the known differences, each of which occurs', async () => {
  const expression = fc.oneof(
    fc.tuple(validExpression, fc.constant(true)),
    fc.tuple(doubtfulExpression, fc.constant(false)),
  );
  const messages = fc.array(messageProperties, { minLength: MESSAGES_EACH, maxLength: MESSAGES_EACH });
  const settings = { ...seeded(EXPRESSIONS), unbiased: true, examples: RARE_CASES };
  await fc.assert(
    fc.asyncProperty(expression, messages, ([text, isValid], messages) => compare(text, isValid, messages)),
    settings,
  );

  expect(DIFFERENCES.filter((name) => !counts[name])).toEqual([]);
  const share = (what: string) => counts[what]! / counts.evaluations!;
  expect(Math.min(share('true'), share('false'))).toBeGreaterThan(0.25);
  expect(Math.min(share('unknown'), share('error'))).toBeGreaterThan(0.03);
  expect(share('explained')).toBeLessThan(0.1);
  expect(counts['refused by both']! / settings.numRuns).toBeGreaterThan(0.15);
  expect(counts.evaluations! / MESSAGES_EACH / settings.numRuns).toBeGreaterThan(0.45);
});

test('the manual lists exactly those differences', () => {
  const section = read('docs/filters.md').split('## Differences from RocketMQ')[1]!;
  const firstCells = [...section.matchAll(/^\| (?!-|Difference )(.+?) +\|/gm)].map(([, cell]) => cell);
  expect(firstCells).toEqual(DIFFERENCES);
});
