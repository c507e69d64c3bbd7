import { readFile } from 'node:fs/promises';
import type { Context } from 'hono';

/** The same folder whether this runs from src, from dist or from the command's bundle: all are equally deep. */
const FOLDER = new URL('../../../dist/console/', import.meta.url);

/** By URL path. No part of a request ever becomes part of a file's name. */
export const CONSOLE_FILES = {
  '/': file('index.html', 'text/html'),
  '/console.js': file('console.js', 'text/javascript'),
  '/console.css': file('console.css', 'text/css'),
  '/icon.svg': file('icon.svg', 'image/svg+xml'),
};

function file(name: string, type: string): (context: Context) => Promise<Response> {
  return async (context) =>
    context.body(await readFile(new URL(name, FOLDER), 'utf8'), 200, {
      'content-type': `${type}; charset=utf-8`,
    });
}
