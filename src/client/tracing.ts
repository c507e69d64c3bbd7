// Carries a trace from `send` to the handler, in the message's properties, where an OpenTelemetry SDK is registered.
import {
  context,
  propagation,
  ROOT_CONTEXT,
  type Span,
  SpanKind,
  SpanStatusCode,
  trace,
} from '@opentelemetry/api';
import { OrderMqError } from '../model/errors.ts';
import type { Properties } from '../model/message.ts';
import { steeringOf } from './consumer/steering.ts';
import { errorText } from './error-text.ts';
import type { ReceivedMessage } from './message.ts';
import type { OutgoingMessage, SendResult } from './producer/types.ts';

/** Asked for each message, since an SDK may be registered after a client is made. */
export function isTracing(): boolean {
  return propagation.fields().length > 0;
}

/** For a message that another process will send, and that should belong to the trace that is active now. */
export function activeTraceProperties(): Properties {
  const traceProperties: Properties = {};
  propagation.inject(context.active(), traceProperties);
  return traceProperties;
}

/** Calls `send` at once, so that sends keep their order. */
export async function traceSend(
  message: OutgoingMessage,
  send: (traceProperties: Properties) => Promise<SendResult>,
): Promise<SendResult> {
  // `send` reports a bad message.
  if (typeof message?.topic !== 'string') return send({});
  const active = context.active();
  // Such as a message from an outbox table, whose trace began in another process.
  const parent = trace.getSpan(active) ? active : propagation.extract(active, message.properties ?? {});
  const attributes = attributesOf('send', message.topic);
  const span = tracer().startSpan(`send ${message.topic}`, { kind: SpanKind.PRODUCER, attributes }, parent);
  const traceProperties: Properties = {};
  propagation.inject(trace.setSpan(parent, span), traceProperties);
  return ending(span, async () => {
    const result = await send(traceProperties);
    span.setAttribute('messaging.message.id', result.id);
    return result;
  });
}

/** Each attempt is a span of its own, and owes nothing to the context that the consumer was started in. */
export function traceHandling(
  message: ReceivedMessage,
  group: string,
  handle: () => unknown,
): Promise<unknown> {
  const attributes = {
    ...attributesOf('process', message.topic),
    'messaging.consumer.group.name': group,
    'messaging.message.id': message.id,
    'messaging.ordermq.attempt': message.attempt,
  };
  const parent = propagation.extract(ROOT_CONTEXT, message.properties);
  const options = { kind: SpanKind.CONSUMER, attributes };
  return tracer().startActiveSpan(`process ${message.topic}`, options, parent, (span) =>
    ending(span, handle),
  );
}

/** A batch has no one parent, so its span begins a trace, and links to each message's. */
export function traceBatch(
  messages: readonly ReceivedMessage[],
  group: string,
  handle: () => unknown,
): Promise<unknown> {
  const [first] = messages;
  const topic = messages.every((message) => message.topic === first!.topic) ? first!.topic : undefined;
  const attributes = {
    ...attributesOf('process', topic),
    'messaging.consumer.group.name': group,
    'messaging.batch.message_count': messages.length,
  };
  const links = messages.flatMap(({ id, properties }) => {
    const sent = trace.getSpanContext(propagation.extract(ROOT_CONTEXT, properties));
    return sent ? [{ context: sent, attributes: { 'messaging.message.id': id } }] : [];
  });
  const options = { kind: SpanKind.CONSUMER, attributes, links };
  const name = topic === undefined ? 'process' : `process ${topic}`;
  return tracer().startActiveSpan(name, options, ROOT_CONTEXT, (span) => ending(span, handle));
}

const tracer = () => trace.getTracer('ordermq');

function attributesOf(operation: string, topic: string | undefined): Record<string, string | undefined> {
  return {
    'messaging.system': 'ordermq',
    'messaging.operation.name': operation,
    'messaging.operation.type': operation,
    'messaging.destination.name': topic,
  };
}

async function ending<T>(span: Span, work: () => T): Promise<Awaited<T>> {
  try {
    return await work();
  } catch (error) {
    const { retryAfterMs } = steeringOf(error);
    if (retryAfterMs === undefined) {
      span.setStatus({ code: SpanStatusCode.ERROR, message: errorText(error) });
      span.setAttribute('error.type', typeOf(error));
    } else {
      span.setAttribute('messaging.ordermq.retry_after_ms', retryAfterMs);
    }
    throw error;
  } finally {
    span.end();
  }
}

/** Few enough different values to chart. `_OTHER` is OpenTelemetry's word for none. */
function typeOf(error: unknown): string {
  if (error instanceof OrderMqError) return error.code;
  if (!(error instanceof Error)) return '_OTHER';
  return error.name === 'Error' ? error.constructor.name : error.name;
}
