// The other end of a network namespace's `call`.
import { once } from 'node:events';
import { createInterface } from 'node:readline';

const [module, name] = process.argv.slice(2);
const input = createInterface(process.stdin).on('close', () => process.exit(1));
const [args] = await once(input, 'line');
const result = await (await import(module))[name](...JSON.parse(args));
process.stdout.write(`${JSON.stringify(result ?? null)}\n`, () => process.exit(0));
