import type { IncomingHttpHeaders } from 'node:http2';

/** All that the broker reads of a call's headers. One that is absent is empty. */
export interface CallHeaders {
  readonly clientId: string;
  readonly authorization: string;
  readonly date: string;
  readonly language: string;
}

/** Set by the broker. It leads from the library's call back to its stream. */
export const STREAM_HEADER = 'x-ordermq-stream';

const FOR_LIBRARY: ReadonlySet<string> = new Set([':path', 'content-type']);
const UNITS_MS: Readonly<Record<string, number>> = {
  H: 3_600_000,
  M: 60_000,
  S: 1000,
  m: 1,
  u: 1e-3,
  n: 1e-6,
};
const TIMER_MS_MAX = 2 ** 31 - 1;

/** Leaves in `headers` only what the library needs, since it prints a line for each header that it dislikes. */
export function takeHeaders(headers: IncomingHttpHeaders, streamId: string): CallHeaders {
  const textOf = (name: string): string => String(headers[name] ?? '');
  const taken = {
    clientId: textOf('x-mq-client-id'),
    authorization: textOf('authorization'),
    date: textOf('x-mq-date-time'),
    language: textOf('x-mq-language'),
  };
  const [timeout, count, unit] = /^(\d{1,8})([HMSmun])$/.exec(textOf('grpc-timeout')) ?? [];
  for (const name in headers) if (!FOR_LIBRARY.has(name)) delete headers[name];
  headers[STREAM_HEADER] = streamId;
  // The library cuts a timeout to 32 bits, which turns the 60 years of Java's Telemetry into no time at all.
  if (timeout && Number(count) * UNITS_MS[unit!]! <= TIMER_MS_MAX) headers['grpc-timeout'] = timeout;
  // It would inflate any number of requests at once, outside every budget. This name it refuses, and quotes.
  headers['grpc-encoding'] = 'ordermq takes no compressed requests';
  return taken;
}
