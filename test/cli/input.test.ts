import { gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { readEntries } from '../../src/cli/input/entries.ts';
import { JsonEntry } from '../../src/cli/input/fields.ts';

const ENCODINGS = {
  'UTF-8': (text) => Buffer.from(text),
  'UTF-16LE': (text) => Buffer.from(text, 'utf16le'),
  'UTF-16BE': (text) => Buffer.from(text, 'utf16le').swap16(),
};

async function* chunksOf(bytes, size) {
  for (let at = 0; at < bytes.length; at += size) yield bytes.subarray(at, at + size);
}

/** The bodies before the first bad entry, and what is wrong with that. */
async function read(file, chunkBytes = 65_536) {
  const bodies = [];
  try {
    for await (const entry of readEntries(chunksOf(Buffer.from(file), chunkBytes))) {
      new JsonEntry(entry);
      bodies.push(entry.bytes.toString());
    }
    return { bodies };
  } catch (error) {
    return { bodies, problem: `${error.place}: ${error.message}` };
  }
}

const fieldOf = (json, name = 'id') => new JsonEntry({ bytes: Buffer.from(json), place: '' }).field(name);

test('bodies come out as written, in every encoding and layout, wherever the chunks are cut', async () => {
  const piece = fc.constantFrom(
    ...String.raw`a é 订 😀 \n \" \\ \u00e9 \ud83d \ude00 , ] [ } ${'\u2028'}`.split(' '),
  );
  const string = fc.array(piece).map((pieces) => `"${pieces.join('')}"`);
  const value = fc.oneof(
    string,
    string.map((text) => `{ "id":${text}, "n": [1.50, 9007199254740993,{}] }`),
    fc.constantFrom('1e3', '-0', 'null', '[1, [2]]'),
  );
  const file = fc.record({
    bodies: fc.array(value, { minLength: 2 }),
    encoding: fc.constantFrom(...Object.keys(ENCODINGS)),
    bom: fc.constantFrom('', '\ufeff'),
    lineEnd: fc.constantFrom('\n', '\r\n', '\r', '\n\n', '\r\n \t\r\n'),
    layout: fc.constantFrom('lines', 'unended lines', 'array', 'indented array'),
    chunkBytes: fc.integer({ min: 1, max: 40 }),
  });
  await fc.assert(
    fc.asyncProperty(file, async ({ bodies, encoding, bom, lineEnd, layout, chunkBytes }) => {
      const text = {
        lines: lineEnd + bodies.join(lineEnd) + lineEnd,
        'unended lines': bodies.join(lineEnd),
        array: `[${bodies.join(',')}]${lineEnd}`,
        'indented array': `[${lineEnd}  ${bodies.join(`,${lineEnd}  `)}${lineEnd}]`,
      }[layout];
      const mark = encoding === 'UTF-8' ? bom : '\ufeff';
      expect(await read(ENCODINGS[encoding](mark + text), chunkBytes)).toEqual({ bodies });
    }),
    { numRuns: 400 },
  );
});

test.for([
  ['', []],
  ['\ufeff', []],
  ['7', ['7']],
  [' [ ]\n', []],
  ['\ufeff{"a":1}\n\ufeff{"a":2}\n', ['{"a":1}', '{"a":2}']],
])('the file %j', async ([file, bodies]) => expect(await read(file)).toEqual({ bodies }));

describe.for([1, 65_536])(
  'a bad entry is named, after those before it (chunks of %d bytes)',
  (chunkBytes) => {
    const latin1 = (text) => Buffer.from(text, 'latin1');
    test.for([
      ['cut JSON', '1\r\n\r\n{"a":\r\n2', 'line 3: It is not valid JSON'],
      ['indented objects', '1\n{\n"a":1\n}', 'jq -c'],
      ['Latin-1', latin1('1\n"café"\n2'), 'line 2: It is not valid UTF-8'],
      ['Latin-1 in an array', latin1('[1,\n"café au lait",2]'), /line 2, element 2: .*utf-8/i],
      ['a bad element', '[\n1,\n{"a":oops},2]', /^line 3, element 2: It is not valid JSON: Unexpected "o"$/],
      ['a missing comma', '[1,\n{}\n{}]', 'line 2, element 2: It is not valid JSON'],
      ['a last comma', '[1,]', 'element 2: A comma has no element'],
      ['a cut array', '[1,\n23', 'line 2, element 2: The file ends'],
      ['a wrong bracket', '[1,2}', 'element 2: It is not valid JSON'],
      ['text after the array', '[\n1]\n2', 'line 3: Text follows'],
    ])('%s', async ([, file, problem]) => {
      expect(await read(file, chunkBytes)).toEqual({
        bodies: ['1'],
        problem:
          typeof problem === 'string' ? expect.stringContaining(problem) : expect.stringMatching(problem),
      });
    });
  },
);

test.for(['"', '["'])('an endless entry that starts with %s is not read to its end', async (start) => {
  async function* endless() {
    yield Buffer.from(start);
    for (let mebibytes = 0; mebibytes < 8; mebibytes++) yield Buffer.alloc(2 ** 20, 'x');
    throw new Error('read too far');
  }
  await expect(readEntries(endless()).next()).rejects.toThrow('over 4 MiB');
});

describe.for([1, 65_536])('text in chunks of %d bytes', (chunkBytes) => {
  test.for<[string, string, Buffer]>([
    ['half a pair', 'UTF-16LE', ENCODINGS['UTF-16LE']('\ufeff1\n"\ud83d"\n2')],
    ['a cut character', 'UTF-16BE', ENCODINGS['UTF-16BE']('\ufeff1\n23').subarray(0, -1)],
    ['Latin-1', 'UTF-8', Buffer.from('\xef\xbb\xbf1\n"café"\n2', 'latin1')],
  ])('is refused for %s after the mark of %s', async ([, encoding, file]) => {
    const { bodies, problem } = await read(file, chunkBytes);
    expect(problem).toContain(`is not valid ${encoding}`);
    expect([[], ['1']]).toContainEqual(bodies);
  });

  test.for(['UTF-16LE', 'UTF-16BE'])('is refused as %s without a mark', async (encoding) => {
    for (const text of ['{"a":"é"}\n', '[{"a":1}]', '[\r\n1,\r\n2]', '\n1\n2', '"a","b"']) {
      expect(await read(ENCODINGS[encoding](text), chunkBytes)).toEqual({
        bodies: [],
        problem: expect.stringContaining('UTF-16 without a byte order mark'),
      });
    }
  });

  test.for(Object.keys(ENCODINGS))('may have a replacement character of its own, in %s', async (encoding) => {
    expect(await read(ENCODINGS[encoding]('\ufeff"\ufffd"'), chunkBytes)).toEqual({ bodies: ['"\ufffd"'] });
  });
});

test('UTF-32 is refused by name', async () => {
  expect((await read(Buffer.from('fffe000031000000', 'hex'))).problem).toContain('UTF-32');
});

test.for([
  ['{"id":"007"}', '007'],
  ['{"id":17}', '17'],
  ['{"id":17.0}', '17'],
  ['{"id":9007199254740993}', '9007199254740993'],
  ['{"id":-18446744073709551617.0,"n":1,"n":2}', '-18446744073709551617'],
  ['{"id":1.10}', '1.10'],
])('the key of %s', ([json, key]) => expect(fieldOf(json)).toBe(key));

test('a key may be nested, and a field with a dot in its name comes first', () => {
  expect(fieldOf('{"order":{"id":9007199254740993}}', 'order.id')).toBe('9007199254740993');
  expect(fieldOf('{"order":{"id":1},"order.id":2}', 'order.id')).toBe('2');
});

test('what cannot be a key is refused', () => {
  expect(() => fieldOf('{"Id":1,"total":2}')).toThrow('It has no "id", only "Id", "total"');
  expect(() => fieldOf('{}', 'constructor')).toThrow('It has no "constructor"');
  expect(() => fieldOf('{"id":1.23457E+17}')).toThrow('may have lost digits');
  for (const value of ['null', '""', 'true', '{}']) {
    expect(() => fieldOf(`{"id":${value}}`)).toThrow(`Its "id" is ${value}`);
  }
});

test.for<[file: string | Buffer, complaint: string]>([
  ['orderId,status\n17,paid\n', 'looks like CSV'],
  ['\ufeff"orderId";"status"\r\n17;paid', 'looks like CSV'],
  [Buffer.from('numéro,état\n17,payé\n', 'latin1'), 'looks like CSV'],
  [Buffer.from('\ufefforderId\tstatus\r\n', 'utf16le'), 'looks like tab-separated text'],
  ['<?xml version="1.0"?>', 'looks like XML'],
  [gzipSync('{"id":1}\n'), 'looks like a gzip file'],
  ['PK\u0003\u0004\u0014', 'looks like a ZIP file or a spreadsheet'],
  ['orderId: 17', 'is not valid JSON'],
])('another kind of file is named, with the kinds that are taken (%#)', async ([file, complaint]) => {
  const { problem } = await read(file);
  expect(problem).toContain(`line 1: It ${complaint}`);
  expect(problem).toContain('takes JSON Lines (one JSON value a line) or one JSON array');
});

test('JSON with a fault is not taken for CSV', async () => {
  expect((await read('{"id":1,status:2}')).problem).toContain('It is not valid JSON: ');
});
