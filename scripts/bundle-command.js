// Replaces dist/cli/main.js by a bundle, since most of a start would go to loading three hundred modules.
import { chmodSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { build } from 'esbuild';

/** Those that every start loads. Native libraries, and those that are loaded when needed, stay outside. */
const BUNDLED = [
  '@exodus/bytes',
  '@opentelemetry/api',
  'commander',
  'lru-cache',
  'p-limit',
  'pino',
  'tinyqueue',
  'zod',
];
const { dependencies } = JSON.parse(readFileSync('package.json', 'utf8'));

const { metafile } = await build({
  entryPoints: ['src/cli/main.ts'],
  outdir: 'dist/cli',
  chunkNames: 'bundle/[name]-[hash]',
  bundle: true,
  splitting: true,
  external: Object.keys(dependencies).filter((name) => !BUNDLED.includes(name)),
  format: 'esm',
  platform: 'node',
  mainFields: ['module', 'main'],
  target: 'node20',
  // Parsing is a fifth of a start. Names stay, and lines stay short, for stack traces.
  minifyWhitespace: true,
  minifySyntax: true,
  lineLimit: 160,
  // For CommonJS libraries that use Node's own modules.
  banner: {
    js: "import { createRequire as requireFor } from 'node:module';\nconst require = requireFor(import.meta.url);",
  },
  metafile: true,
  logLevel: 'warning',
});
chmodSync('dist/cli/main.js', 0o755);

const folderOf = (path) => /.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? [];
const licenses = [...new Set(Object.keys(metafile.inputs).flatMap(folderOf))].map((folder) => {
  const fileName = readdirSync(folder).find((name) => /^licen[cs]e/i.test(name));
  if (!fileName) throw new Error(`${folder} has no license to ship with its code`);
  return `# ${folder.split('node_modules/').at(-1)}\n\n${readFileSync(join(folder, fileName), 'utf8')}`;
});
writeFileSync('dist/cli/bundle/LICENSES.txt', licenses.join('\n\n'));
