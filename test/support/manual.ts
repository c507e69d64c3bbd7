import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

/** Markdown, by its path in the checkout. */
export type Pages = Record<string, string>;

export const CHECKOUT = fileURLToPath(new URL('../..', import.meta.url));
export const CODE_BLOCK = /^ *```(\w*).*\n([^]*?)^ *```$/gm;
export const EXTENSIONS: Record<string, string> = {
  ts: 'mts',
  typescript: 'mts',
  js: 'mjs',
  javascript: 'mjs',
};

export const read = (path: string): string => readFileSync(join(CHECKOUT, path), 'utf8');

export const MANUAL: Pages = Object.fromEntries(
  ['README.md', 'README.zh-CN.md', ...readdirSync(join(CHECKOUT, 'docs')).map((name) => `docs/${name}`)]
    .filter((path) => path.endsWith('.md'))
    .map((path) => [path, read(path)]),
);
