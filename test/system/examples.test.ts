import { execFile } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';

const EXAMPLES_DIR = fileURLToPath(new URL('../../examples', import.meta.url));

// Each checks its own outcome, and must end by itself. hello-rocketmq.ts is the only user of port 9876.
test.for(readdirSync(EXAMPLES_DIR).filter((name) => name.endsWith('.ts')))('%s', async (name, { signal }) => {
  const options = { cwd: EXAMPLES_DIR, signal };
  const { stdout } = await promisify(execFile)(process.execPath, ['--import', 'tsx', name], options);
  expect(stdout).not.toBe('');
});
