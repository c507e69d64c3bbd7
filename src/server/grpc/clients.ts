// The calls by which a client says what it is, that it lives, and that it leaves.
import { OrderMqError } from '../../model/errors.ts';
import { LIMITS } from '../../model/limits.ts';
import { v2 } from '../../protocol/grpc/generated/rocketmq.js';
import { OK, Refusal } from '../../protocol/grpc/status.ts';
import { groupOf, timeOf, topicOf } from '../../protocol/grpc/values.ts';
import type { Access } from '../security/access.ts';
import { checkMayConsume } from '../service/rights.ts';
import { checkFilter, filterIn } from './consuming-filters.ts';
import type { ClientHooks, Rpcs } from './rpc.ts';

const { ClientType } = v2;

export function clientRpcs(
  hooks: readonly ClientHooks[],
): Rpcs<'Telemetry' | 'Heartbeat' | 'NotifyClientTermination'> {
  return {
    /** For each command on the stream. The others are answers to questions that this broker never asks. */
    Telemetry: {
      rights(access, { settings }) {
        if (!settings) return;
        const { publishing, subscription } = settings;
        for (const topic of publishing?.topics ?? []) access.check('write', 'topic', topicOf(topic));
        if (!subscription) return;
        const sources = (subscription.subscriptions ?? []).map(({ topic }) => ({ topic: topicOf(topic) }));
        checkMayConsume(access, groupOf(subscription.group), sources);
      },
      async run({ settings }, call) {
        if (!settings) return [];
        const answer = settingsFor(settings);
        call.client.settings = settings;
        for (const hook of hooks) await hook.onSettings?.(call);
        return { status: OK, settings: answer };
      },
    },

    Heartbeat: {
      rights: checkOwnGroup,
      async run(request, call) {
        for (const hook of hooks) await hook.onHeartbeat?.(request, call);
        return { status: OK };
      },
    },

    NotifyClientTermination: {
      rights: checkOwnGroup,
      async run(request, call) {
        try {
          for (const hook of hooks) await hook.onTermination?.(request, call);
        } finally {
          call.client.leave();
        }
        return { status: OK };
      },
    },
  };
}

/** A producer names none, and speaks only of itself. */
function checkOwnGroup(access: Access, { group }: { group?: v2.IResource | null }): void {
  if (group?.name) access.check('write', 'group', groupOf(group));
}

function settingsFor({ clientType, publishing, subscription }: v2.ISettings): v2.ISettings {
  const common = { clientType, metric: { on: false } };
  if (clientType === ClientType.PRODUCER && publishing) {
    return {
      ...common,
      publishing: { topics: publishing.topics, maxBodySize: LIMITS.bodyBytes, validateMessageType: false },
      // Java and Node take no other kind from a producer's settings.
      backoffPolicy: {
        maxAttempts: 3,
        exponentialBackoff: { initial: timeOf(10), max: timeOf(1000), multiplier: 2 },
      },
    };
  }
  if (
    (clientType === ClientType.PUSH_CONSUMER || clientType === ClientType.SIMPLE_CONSUMER) &&
    subscription
  ) {
    const { group, subscriptions } = subscription;
    // Refused only at its receives, a push consumer would start, and then get nothing.
    for (const { expression } of subscriptions ?? []) checkFilter(filterIn(expression));
    return {
      ...common,
      subscription: {
        group,
        subscriptions,
        fifo: true,
        receiveBatchSize: 32,
        longPollingTimeout: timeOf(20_000),
      },
      // The broker retries, so that a failure holds up one key. Python heeds `maxAttempts` only beside a list.
      backoffPolicy: { maxAttempts: 1, customizedBackoff: { next: [timeOf(1000)] } },
    };
  }
  if (clientType === ClientType.LITE_PUSH_CONSUMER || clientType === ClientType.LITE_SIMPLE_CONSUMER)
    throw new OrderMqError('UNSUPPORTED', 'ordermq does not support lite topics, or their consumers');
  if (clientType === ClientType.PULL_CONSUMER)
    throw new OrderMqError('UNSUPPORTED', 'ordermq does not support pull consumers over gRPC');
  const problem = 'The settings are neither a producer’s nor a consumer’s';
  throw new Refusal(v2.Code.UNRECOGNIZED_CLIENT_TYPE, problem);
}
