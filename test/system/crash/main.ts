// npm run test:crash -- [CYCLES]
import { runKillCycles } from './kill-cycles.ts';

const cycles = Number(process.argv[2] ?? 200);
if (!Number.isInteger(cycles) || cycles < 1)
  throw new Error('The number of cycles must be a whole number above 0');

const { history, violations } = await runKillCycles(
  cycles,
  (done) => done % 10 === 0 && console.log(`${done} kills`),
);
const outcomes: Record<string, number> = {};
for (const { outcome } of history.sends.values()) outcomes[outcome] = (outcomes[outcome] ?? 0) + 1;

for (const { rule, detail } of violations.slice(0, 20)) console.log(`${rule}: ${detail}`);
console.log('Sends:', outcomes);
console.log(`${cycles} kills, ${history.attempts.length} handler calls, ${violations.length} violations`);
process.exitCode = violations.length > 0 ? 1 : 0;
