import { context, propagation, SpanKind, SpanStatusCode, trace } from '@opentelemetry/api';
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from '@opentelemetry/sdk-trace-node';
import { expect, onTestFinished, test } from 'vitest';
import { Producer, PushConsumer, type ReceivedMessage, RetryLater } from '../../src/index.ts';
import { testBroker } from '../support/broker.ts';

function registerSdk() {
  const exporter = new InMemorySpanExporter();
  new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register();
  onTestFinished(() => [trace, context, propagation].forEach((api) => api.disable()));
  return (name) => exporter.getFinishedSpans().filter((span) => span.name === name);
}

async function clients(handler?: (message: ReceivedMessage) => void) {
  const { address: nameServer } = await testBroker();
  const producer = new Producer({ nameServer });
  const consumer = new PushConsumer({ nameServer, group: 'billing', topic: 'orders', onNotice() {} });
  onTestFinished(() => producer.close().then(() => consumer.close()));
  const received: ReceivedMessage[] = [];
  await producer.send({ topic: 'orders', key: 'untraced', body: 'x' });
  await consumer.start((message) => (received.push(message), handler?.(message)));
  await expect.poll(() => received).toHaveLength(1);
  return { producer, received };
}

test('a trace goes from the caller of send into each attempt of the handler', async () => {
  const tracer = () => trace.getTracer('shop');
  const { producer, received } = await clients(({ key, attempt }) => {
    if (key === 'order-1' && attempt === 1) throw new RangeError('declined', { cause: 'no funds' });
    tracer().startSpan('charge').end();
  });
  expect(received[0].properties).toEqual({});

  const spans = registerSdk();
  const checkout = tracer().startSpan('checkout');
  const { id } = await context.with(trace.setSpan(context.active(), checkout), () =>
    producer.send({ topic: 'orders', key: 'order-1', body: 'paid' }),
  );
  await expect.poll(() => spans('process orders')).toHaveLength(2);

  const [[send], [failed, succeeded], [charge]] = ['send orders', 'process orders', 'charge'].map(spans);
  const childOf = (parent) => ({
    parentSpanContext: { traceId: checkout.spanContext().traceId, spanId: parent.spanContext().spanId },
  });
  expect(send).toMatchObject({
    ...childOf(checkout),
    kind: SpanKind.PRODUCER,
    attributes: { 'messaging.message.id': id },
  });
  expect(failed).toMatchObject({
    ...childOf(send),
    status: { code: SpanStatusCode.ERROR, message: 'declined: no funds' },
    attributes: { 'error.type': 'RangeError' },
  });
  expect(succeeded).toMatchObject({
    ...childOf(send),
    kind: SpanKind.CONSUMER,
    status: { code: SpanStatusCode.UNSET },
  });
  expect(charge).toMatchObject(childOf(succeeded));
});

test('tracing changes neither the order of sends nor which of them fail', async () => {
  const { producer, received } = await clients();
  const spans = registerSdk();
  const traceId = 'ab'.repeat(16);
  const variants = [{}, { traceparent: `00-${traceId}-${'cd'.repeat(8)}-01` }, { full: 'x'.repeat(32_690) }];
  await Promise.all(
    variants.map((properties, at) =>
      producer.send({ topic: 'orders', key: 'k', body: String(at), properties }),
    ),
  );
  await expect.poll(() => received.slice(1).map(({ body }) => body.toString())).toEqual(['0', '1', '2']);
  expect(received[2].properties.traceparent).toContain(traceId);
  expect(received[3].properties.traceparent).toBeUndefined();

  for (const message of [undefined, { topic: 'orders', body: 'x', properties: 'text' }])
    await expect(producer.send(message as never)).rejects.toMatchObject({ code: 'INVALID_ARGUMENT' });
  expect(spans('send orders').at(-1)!.status.code).toBe(SpanStatusCode.ERROR);
});

test("a batch's span links to each send, and RetryLater is no error", async () => {
  const spans = registerSdk();
  const { address: nameServer } = await testBroker();
  await using producer = new Producer({ nameServer });
  await using consumer = new PushConsumer({ nameServer, group: 'billing', topic: 'orders' });
  for (const key of ['a', 'b']) await producer.send({ topic: 'orders', key, body: 'paid' });
  const wait = () => Promise.reject(new RetryLater({ delayMs: 60_000 }));
  await consumer.startBatch(wait, { maxMessages: 2, maxWaitMs: 60_000 });
  await expect.poll(() => spans('process orders')).toHaveLength(3);

  const [batch] = spans('process orders');
  expect(batch).toMatchObject({
    status: { code: SpanStatusCode.UNSET },
    attributes: { 'messaging.batch.message_count': 2, 'messaging.ordermq.retry_after_ms': 60_000 },
  });
  expect(batch.links.map((link) => link.context.spanId)).toEqual(
    spans('send orders').map((send) => send.spanContext().spanId),
  );
});
