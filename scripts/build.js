// Builds dist/, after installing the locked dependencies if they are missing or out of date.
// Plain JavaScript, because it runs before anything is installed.
import { execSync } from 'node:child_process';
import { cpSync, rmSync, statSync } from 'node:fs';
import { fileURLToPath } from 'node:url';

process.chdir(fileURLToPath(new URL('..', import.meta.url)));

const run = (command) => execSync(command, { stdio: ['ignore', process.stderr, process.stderr] });
const modifiedAtMs = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;

const installed =
  // npm prepares the package while it installs, but also before it packs a clone that has nothing installed.
  (process.argv.includes('--installed') && modifiedAtMs('node_modules/typescript') > 0) ||
  modifiedAtMs('node_modules/.package-lock.json') >= modifiedAtMs('package-lock.json');
if (!installed) run('npm ci --include=dev --ignore-scripts');

rmSync('dist', { recursive: true, force: true });
run('node scripts/generate-grpc.js');
run('npx --no-install tsc --project tsconfig.build.json');
cpSync('src/protocol/grpc/generated', 'dist/protocol/grpc/generated', { recursive: true });
run('node scripts/bundle-command.js');
run('npx --no-install vite build console');
