// An operator's browser can reach this port, and so can every page that it has open. These checks keep them out.
import { isIP } from 'node:net';
import type { HonoRequest, MiddlewareHandler } from 'hono';
import { secureHeaders } from 'hono/secure-headers';
import { parseAddress } from '../../model/address.ts';
import { OrderMqError, quote } from '../../model/errors.ts';
import { isLoopback } from '../security/settings.ts';
import type { Settings } from '../settings.ts';

const SELF = ["'self'"];
const NONE = ["'none'"];

export const strictHeaders: MiddlewareHandler = secureHeaders({
  contentSecurityPolicy: {
    defaultSrc: NONE,
    scriptSrc: SELF,
    styleSrc: SELF,
    imgSrc: SELF,
    connectSrc: SELF,
    baseUri: NONE,
    formAction: NONE,
    frameAncestors: NONE,
    requireTrustedTypesFor: ["'script'"],
  },
  xFrameOptions: 'DENY',
  // It would bind every other port of the host as well.
  strictTransportSecurity: false,
});

/** A foreign name that leads here is DNS rebinding. An address cannot be rebound. */
export function refuseForeignHosts({ host, advertise, httpHosts }: Settings): MiddlewareHandler {
  const names = new Set([host, ...(advertise === undefined ? [] : [advertise]), ...httpHosts].map(hostOf));
  const isOurs = (name: string): boolean =>
    names.has(name) || isLoopback(name) || (isIP(name) !== 0 && !isLoopback(host));
  return async ({ req }, next) => {
    // Only a client that is not a browser can leave it out.
    const header = req.header('host') ?? 'localhost';
    if (isOurs(hostOf(header))) return next();
    const remedy = 'If it is a name of this broker, add it to httpHosts (--http-hosts)';
    throw new OrderMqError('ACCESS_DENIED', `The host ${quote(header)} is not served here. ${remedy}`);
  };
}

export const refuseCrossSite: MiddlewareHandler = async ({ req }, next) => {
  if (isCrossSite(req) && !isLinkToConsole(req)) {
    throw new OrderMqError('ACCESS_DENIED', 'Requests from other sites are refused');
  }
  return next();
};

function isCrossSite(request: HonoRequest): boolean {
  const site = request.header('sec-fetch-site');
  if (site !== undefined) return site !== 'same-origin' && site !== 'none';
  // Browsers send that header only to HTTPS and to loopback.
  const origin = request.header('origin');
  return origin !== undefined && origin.replace(/^https?:\/\//, '') !== request.header('host');
}

/** As from an alert. The page holds no data, and opening it changes nothing. */
function isLinkToConsole(request: HonoRequest): boolean {
  return request.method === 'GET' && request.path === '/' && request.header('sec-fetch-dest') === 'document';
}

function hostOf(address: string): string {
  try {
    return parseAddress(address).host.toLowerCase();
  } catch {
    return address;
  }
}
