import type { Logger } from 'pino';
import { hasCode } from '../../model/errors.ts';
import type { Exchange, Handler, Handlers } from '../remoting/exchange.ts';
import type { Peer } from '../remoting/peer.ts';
import { Accounts } from './accounts.ts';
import { type Rule, RULES } from './rules.ts';
import type { SecurityOptions } from './settings.ts';

/** Puts the check of signature and rights before each handler. Without accounts there is none to pay for. */
export function guarded(handlers: Handlers, settings: SecurityOptions, logger: Logger): Handlers {
  if (!settings.accounts) return handlers;
  const accounts = new Accounts(settings.accounts);
  /** A client may retry for ever, so a connection gets one line in the log. */
  const reported = new WeakSet<Peer>();

  const admit = (exchange: Exchange, rule: Rule): void => {
    const { request, peer } = exchange;
    try {
      exchange.access = accounts.authenticateRequest(request);
      rule(exchange);
    } catch (error) {
      if (hasCode(error, 'ACCESS_DENIED') && !reported.has(peer)) {
        reported.add(peer);
        logger.warn({ client: peer.address, code: request.code }, `Denied a request. ${error.message}`);
      }
      throw error;
    }
  };

  return Object.fromEntries(
    Object.entries(handlers).map(([code, handler]): [string, Handler] => {
      const rule = RULES.get(Number(code)) ?? denyAll;
      return [
        code,
        (exchange) => {
          admit(exchange, rule);
          return handler(exchange);
        },
      ];
    }),
  );
}

const denyAll: Rule = ({ access, request }) => {
  throw access.denial(`may not use the request code ${request.code}, which no rule allows`);
};
