import { execFile } from 'node:child_process';
import { existsSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { expect, onTestFinished, test } from 'vitest';
import { CHECKOUT, CODE_BLOCK, EXTENSIONS, MANUAL, type Pages, read } from '../support/manual.ts';

/** What a snippet may take from the reader's own program. It must import everything of ours. */
const READERS_NAMES = `
declare const producer: import('ordermq').Producer;
declare const events: AsyncIterable<{ orderId: string }>;
declare function charge(body: Buffer, signal: AbortSignal): Promise<void>;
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

function brokenLinksIn(pages: Pages): string[] {
  return Object.entries(pages).flatMap(([path, text]) =>
    linksIn(text)
      .filter((link) => {
        const [file, anchor] = link.split('#');
        const target = file ? join(dirname(path), file) : path;
        if (!existsSync(join(CHECKOUT, target))) return true;
        return anchor !== undefined && !anchorsIn(read(target)).includes(anchor);
      })
      .map((link) => `${path}: ${link}`),
  );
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
  expect(brokenLinksIn(MANUAL)).toEqual([]);
  expect(brokenLinksIn({ 'docs/cli.md': '[a](gone.md) [b](#gone) [c](../README.md#manual)' })).toEqual([
    'docs/cli.md: gone.md',
    'docs/cli.md: #gone',
  ]);
});

test("the README's table lists every page", () => {
  const listed = linksIn(MANUAL['README.md']!.split('## Manual')[1]!);
  expect(Object.keys(MANUAL).filter((path) => path.startsWith('docs/') && !listed.includes(path))).toEqual(
    [],
  );
});
