import { execFile } from 'node:child_process';
import { existsSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { expect, onTestFinished, test } from 'vitest';
import { CHECKOUT, CODE_BLOCK, EXTENSIONS, MANUAL, type Pages, read } from '../support/manual.ts';

const PAGES: Pages = {
  ...MANUAL,
  'CHANGELOG.md': read('CHANGELOG.md'),
  'CONTRIBUTING.md': read('CONTRIBUTING.md'),
};

/** npm packs the README whatever `files` says. */
const SHIPPED: string[] = ['README.md', ...JSON.parse(read('package.json')).files];

const CELL_CHARACTERS_MAX = 140;
const CELL_SENTENCES_MAX = 2;

/** What a snippet may take from the reader's own program. It must import everything of ours. */
const READERS_NAMES = `
declare const producer: import('ordermq').Producer;
declare const events: AsyncIterable<{ orderId: string }>;
declare function charge(body: Buffer, signal: AbortSignal): Promise<void>;
declare function recordAll(messages: import('ordermq').ReceivedMessage[], signal: AbortSignal): Promise<void>;
declare function record(message: import('ordermq').ReceivedMessage): Promise<void>;
`;

/** Each as `page:line: error`. */
async function typeErrorsIn(pages: Pages): Promise<string[]> {
  // Inside the checkout, where "ordermq" resolves to dist/ through the package's own exports.
  mkdirSync(join(CHECKOUT, '.cache'), { recursive: true });
  const dir = mkdtempSync(join(CHECKOUT, '.cache', 'snippets-'));
  onTestFinished(() => rmSync(dir, { recursive: true }));
  mkdirSync(join(dir, 'docs'));
  for (const [path, text] of Object.entries(pages)) {
    for (const { 1: language = '', 2: code, index } of text.matchAll(CODE_BLOCK)) {
      if (!EXTENSIONS[language]) continue;
      // Blank lines give an error the line number that it has in the page.
      const padding = '\n'.repeat(text.slice(0, index).split('\n').length);
      writeFileSync(join(dir, `${path}-${index}.${EXTENSIONS[language]}`), padding + code);
    }
  }
  writeFileSync(join(dir, 'reader.d.ts'), READERS_NAMES);
  const compilerOptions = { noEmit: true, allowJs: true, checkJs: true };
  const config = { extends: join(CHECKOUT, 'tsconfig.json'), compilerOptions, include: ['**/*'] };
  writeFileSync(join(dir, 'tsconfig.json'), JSON.stringify(config));

  const tsc = join(CHECKOUT, 'node_modules', '.bin', 'tsc');
  return promisify(execFile)(tsc, ['--pretty', 'false'], { cwd: dir }).then(
    () => [],
    (error) =>
      (error.stdout || error.message)
        .replaceAll(/-\d+\.m[jt]s\((\d+),\d+\)/g, ':$1')
        .trim()
        .split('\n'),
  );
}

function linksIn(text: string): string[] {
  const prose = text.replace(CODE_BLOCK, '').replaceAll(/`[^`\n]*`/g, '');
  return [...prose.matchAll(/\]\(([^)\s]+)/g)].map(([, link]) => link!).filter((link) => !/^\w+:/.test(link));
}

/** As GitHub makes them from headings. */
function anchorsIn(text: string): string[] {
  return [...text.replace(CODE_BLOCK, '').matchAll(/^#+ (.+)$/gm)].map(([, heading]) =>
    heading!
      .toLowerCase()
      .replaceAll(/[^\p{L}\p{N} _-]/gu, '')
      .replaceAll(' ', '-'),
  );
}

/** The file that a link on this page leads to, by its path in the checkout. */
function targetOf(path: string, link: string): string {
  const [file] = link.split('#');
  return file ? join(dirname(path), file) : path;
}

/** Each as `page: fault`. */
function faultsIn(pages: Pages, find: (text: string, path: string) => string[]): string[] {
  return Object.entries(pages).flatMap(([path, text]) =>
    find(text, path).map((fault) => `${path}: ${fault}`),
  );
}

function brokenLinks(text: string, path: string): string[] {
  return linksIn(text).filter((link) => {
    const [target, anchor] = [targetOf(path, link), link.split('#')[1]];
    if (!existsSync(join(CHECKOUT, target))) return true;
    return anchor !== undefined && !anchorsIn(read(target)).includes(anchor);
  });
}

function linksOutOfPackage(text: string, path: string): string[] {
  const ships = (target: string) => SHIPPED.some((entry) => `${target}/`.startsWith(join(entry, '/')));
  return linksIn(text).filter((link) => !ships(targetOf(path, link)));
}

/** In prose and in code blocks alike. */
function missingPaths(text: string): string[] {
  const paths = text.match(/(?<![\w./-])(src|test|bench|scripts|examples)\/[\w./-]*[\w/]/g) ?? [];
  return paths.filter((path) => !existsSync(join(CHECKOUT, path)));
}

function paragraphsInCells(text: string): string[] {
  const rows = text.replace(CODE_BLOCK, '').match(/^\|(?! -).*/gm) ?? [];
  return rows
    .flatMap((row) => row.split(/(?<!\\)\|/))
    .map((cell) => cell.replaceAll(/\]\([^)]*\)|[[`]/g, '').trim())
    .filter((cell) => cell.length > CELL_CHARACTERS_MAX || cell.split('. ').length > CELL_SENTENCES_MAX);
}

test('every snippet type-checks against the built package', async () => {
  // Two wrong ones share the run, to show that the compiler sees both languages and our real types.
  const wrong = (language: string): string =>
    `# Wrong\n\n\`\`\`${language}\nimport { Producer } from 'ordermq';\nnew Producer({ port: 1 });\n\`\`\`\n`;
  expect(await typeErrorsIn({ ...MANUAL, 'wrong-js.md': wrong('js'), 'wrong-ts.md': wrong('ts') })).toEqual([
    expect.stringMatching(/^wrong-js\.md:5: .*'port'/),
    expect.stringMatching(/^wrong-ts\.md:5: .*'port'/),
  ]);
});

test('every relative link leads to a file, and to a heading in it', () => {
  expect(faultsIn(PAGES, brokenLinks)).toEqual([]);
  const wrong = '[a](gone.md) [b](#gone) [c](../README.md#manual)';
  expect(brokenLinks(wrong, 'docs/cli.md')).toEqual(['gone.md', '#gone']);
});

test('every relative link works in the installed package', () => {
  expect(faultsIn(PAGES, linksOutOfPackage)).toEqual([]);
  const wrong = '[a](../src/index.ts) [b](../dist.md) [c](../README.md#manual)';
  expect(linksOutOfPackage(wrong, 'docs/cli.md')).toEqual(['../src/index.ts', '../dist.md']);
});

test('every source path that a page names exists', () => {
  expect(faultsIn(PAGES, missingPaths)).toEqual([]);
  const wrong = '`src/gone.ts`, `src/index.ts` and src/core.\n```sh\nnpx vitest run test/gone\n```';
  expect(missingPaths(wrong)).toEqual(['src/gone.ts', 'test/gone']);
});

test('no cell of a table holds a paragraph', () => {
  expect(faultsIn(MANUAL, paragraphsInCells)).toEqual([]);
  const long = 'x'.repeat(CELL_CHARACTERS_MAX + 1);
  expect(paragraphsInCells(`| One. Two | One. Two. Three | ${long} |`)).toEqual(['One. Two. Three', long]);
});

test("the README's table lists every page", () => {
  const listed = linksIn(MANUAL['README.md']!.split('## Manual')[1]!);
  expect(Object.keys(MANUAL).filter((path) => path.startsWith('docs/') && !listed.includes(path))).toEqual(
    [],
  );
});
