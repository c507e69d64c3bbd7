// Rights on the names in a request's fields. See `service/rights.ts` for what they may depend on.
import type { Kind } from '../../security/access.ts';
import type { Right } from '../../security/settings.ts';
import type { Exchange } from '../exchange.ts';

type Rule = (exchange: Exchange) => void;

export function onField(name: string, right: Right, kind: Kind): Rule {
  return (exchange) => {
    if (!exchange.access.isAdmin) exchange.access.check(right, kind, exchange.text(name));
  };
}

export function both(first: Rule, second: Rule): Rule {
  return (exchange) => {
    first(exchange);
    second(exchange);
  };
}

export const brokerAdmin: Rule = ({ access }) => {
  if (!access.isAdmin) throw access.denial('is not an admin of the broker');
};

export const topicReader = onField('topic', 'read', 'topic');
export const topicAdmin = onField('topic', 'admin', 'topic');
export const groupReader = onField('consumerGroup', 'read', 'group');
/** Even a pull or a read of the offset subscribes the group to the topic. */
export const stockConsumer = both(topicReader, onField('consumerGroup', 'write', 'group'));
