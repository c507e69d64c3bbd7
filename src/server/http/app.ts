import { getRequestListener } from '@hono/node-server';
import { type Context, Hono } from 'hono';
import type { ContentfulStatusCode } from 'hono/utils/http-status';
import type { Logger } from 'pino';
import { type ErrorCode, OrderMqError } from '../../model/errors.ts';
import { refusal } from '../../model/refusals.ts';
import type { Settings } from '../settings.ts';
import { refuseCrossSite, refuseForeignHosts, strictHeaders } from './browser-guard.ts';
import { type Route, ROUTES, type Services } from './routes.ts';
import type { Refusal } from './views.ts';

const STATUS: Partial<Record<ErrorCode, ContentfulStatusCode>> = {
  INVALID_ARGUMENT: 400,
  LIMIT_EXCEEDED: 400,
  UNSUPPORTED: 400,
  ACCESS_DENIED: 403,
  GROUP_NOT_FOUND: 404,
  TOPIC_NOT_FOUND: 404,
  CONFLICT: 409,
  CLOSED: 503,
  TIMEOUT: 503,
  UNAVAILABLE: 503,
  DISK_FULL: 507,
};

export type App = ReturnType<typeof getRequestListener>;

export function createApp(settings: Settings, services: Services, logger: Logger): App {
  const app = new Hono();
  app.use(strictHeaders, forbidCaching, refuseForeignHosts(settings), refuseCrossSite);
  for (const route of ROUTES) {
    app.on(route.method, route.path, (context) => admit(route, context, services));
  }
  app.notFound((context) => refuse(context, 404, { code: 'UNSUPPORTED', message: 'There is no such route' }));
  app.onError((error, context) => {
    if (error instanceof OrderMqError) {
      return refuse(context, STATUS[error.code] ?? 500, error);
    }
    // Of the request, only the route: its headers hold a secret, and its query a user's key.
    logger.error({ err: error, route: context.req.path }, 'An HTTP request failed');
    return refuse(context, 500, {
      code: 'BROKER_ERROR',
      message: "The request failed. The broker's log says why",
    });
  });
  // The program that embeds a broker keeps its own `Request` and `Response`.
  return getRequestListener(app.fetch, { hostname: 'localhost', overrideGlobalObjects: false });
}

function admit(route: Route, context: Context, services: Services): Response | Promise<Response> {
  if (route.allow === 'anyone') return route.answer(context, services);
  const caller = services.callers.identify(context);
  if (caller) return route.answer(context, services, caller);
  // The console has a form of its own, and a challenge would put the browser's dialog over it.
  if (!route.path.startsWith('/api/'))
    context.header('www-authenticate', 'Basic realm="ordermq", charset="UTF-8"');
  return refuse(context, 401, refusal({ code: 'BAD_LOGIN' }));
}

function forbidCaching(context: Context, next: () => Promise<void>): Promise<void> {
  context.header('cache-control', 'no-store');
  return next();
}

function refuse(
  context: Context,
  status: ContentfulStatusCode,
  { code, message, detail }: Refusal,
): Response {
  return context.json({ code, message, detail }, status);
}
