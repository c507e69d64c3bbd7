// Every route, with the rule that allows it. Whatever is not here is refused.
import type { Context } from 'hono';
import { bodyLimit } from 'hono/body-limit';
import { messageOf, OrderMqError } from '../../model/errors.ts';
import { KIB } from '../../model/limits.ts';
import type { BrokerNode } from '../node/node.ts';
import { ACTIONS, type Call, QUERIES } from './api.ts';
import type { Caller, Callers } from './callers.ts';
import { CONSOLE_FILES } from './console-files.ts';
import { METRICS_TYPE, type MetricSources, renderMetrics } from './metrics.ts';

/** The broker, while it answers on its own port. */
export interface Serving {
  readonly address: string;
  readonly node: BrokerNode;
}

export interface Services {
  readonly callers: Callers;
  readonly metrics: MetricSources;
  /** Absent while the broker starts, and while it stops. */
  serving: Serving | undefined;
}

type Answer = Response | Promise<Response>;

export type Route = { readonly method: 'GET' | 'POST'; readonly path: string } & (
  | { readonly allow: 'anyone'; answer(context: Context, services: Services): Answer }
  | { readonly allow: 'account'; answer(context: Context, services: Services, caller: Caller): Answer }
);

const BODY_BYTES_MAX = 16 * KIB;

const limitBody = bodyLimit({
  maxSize: BODY_BYTES_MAX,
  onError() {
    throw new Error(`it is over ${BODY_BYTES_MAX} bytes`);
  },
});

export const ROUTES: readonly Route[] = [
  { method: 'GET', path: '/healthz', allow: 'anyone', answer: (context) => context.text('ok\n') },
  {
    method: 'GET',
    path: '/readyz',
    allow: 'anyone',
    answer: (context, { serving }) => (serving ? context.text('ready\n') : context.text('not ready\n', 503)),
  },
  {
    method: 'GET',
    path: '/metrics',
    allow: 'account',
    async answer(context, services, { access }) {
      const text = await renderMetrics(services.metrics, services.serving?.node, access);
      return context.body(text, 200, { 'content-type': METRICS_TYPE });
    },
  },
  ...Object.entries(CONSOLE_FILES).map(([path, answer]): Route => {
    return { method: 'GET', path, allow: 'anyone', answer };
  }),
  ...Object.entries(QUERIES).map(([name, call]) => apiRoute('GET', name, call)),
  ...Object.entries(ACTIONS).map(([name, call]) => apiRoute('POST', name, call)),
];

function apiRoute(method: Route['method'], name: string, call: Call): Route {
  return {
    method,
    path: `/api/${name}`,
    allow: 'account',
    async answer(context, services, caller) {
      const input = method === 'GET' ? context.req.query() : await readJson(context);
      const { address, node } = servingOf(services);
      const answer = await call(services.callers.adminOf(caller, address), input, {
        node,
        access: caller.access,
      });
      const text = JSON.stringify(answer ?? {}, (_, value: unknown) =>
        typeof value === 'bigint' ? String(value) : value,
      );
      return context.body(text, 200, { 'content-type': 'application/json' });
    },
  };
}

async function readJson(context: Context): Promise<unknown> {
  const { req } = context;
  // No form can send this type, and another site's script may not without asking first.
  if (!/^application\/json\s*(;|$)/i.test(req.header('content-type') ?? '')) {
    throw new OrderMqError('INVALID_ARGUMENT', 'The content type must be application/json');
  }
  try {
    // The limit copies a chunked request, which works only on a standard one: the server's own is a stand-in.
    const { method, headers, body } = req.raw;
    req.raw = new Request(req.url, { method, headers, body, duplex: 'half' });
    await limitBody(context, async () => {});
    return await req.json();
  } catch (cause) {
    throw new OrderMqError('INVALID_ARGUMENT', `Cannot read the body: ${messageOf(cause)}`, { cause });
  }
}

function servingOf({ serving }: Services): Serving {
  if (serving) return serving;
  throw new OrderMqError('UNAVAILABLE', 'The broker is starting or stopping');
}
