// Replaces dist/cli/main.js by a bundle, since most of a start would go to loading three hundred modules.
import { chmodSync, copyFileSync, readFileSync } from 'node:fs';
import { build } from 'esbuild';

/** It is half of the code that a broker loads, and nearly all of it unused. Other libraries stay outside. */
const BUNDLED_LIBRARY = 'zod';
const { dependencies } = JSON.parse(readFileSync('package.json', 'utf8'));

await build({
  entryPoints: ['src/cli/main.ts'],
  outdir: 'dist/cli',
  chunkNames: 'bundle/[name]-[hash]',
  bundle: true,
  splitting: true,
  external: Object.keys(dependencies).filter((name) => name !== BUNDLED_LIBRARY),
  format: 'esm',
  platform: 'node',
  target: 'node20',
  logLevel: 'warning',
});
copyFileSync(`node_modules/${BUNDLED_LIBRARY}/LICENSE`, `dist/cli/bundle/${BUNDLED_LIBRARY}.LICENSE`);
chmodSync('dist/cli/main.js', 0o755);
