// Ten orders go through created, paid and completed, interleaved, to two consumers. One order's payment
// fails. It alone waits, until it is released.
//
//     In a clone: npm run demo
//     Installed:  npx tsx node_modules/ordermq/examples/demo.ts
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual, styleText } from 'node:util';
import { Admin, Producer, PushConsumer } from 'ordermq';
import { startBroker } from 'ordermq/broker';

/** One call of a handler. */
interface Call {
  order: string;
  step: string;
  consumer: string;
  failed: boolean;
}

const STEPS = ['created', 'paid', 'completed'];
const SYMBOLS: Record<string, string> = { created: 'c', paid: 'p', completed: 'D' };
const ORDERS = Array.from({ length: 10 }, (_, index) => `order-${index}`);
const UNLUCKY = 'order-3';
const subscription = { topic: 'orders', group: 'billing' };
const unluckyLane = { ...subscription, key: UNLUCKY };

await using broker = await startBroker({ port: 0 });
const nameServer = broker.address;
await using admin = new Admin({ nameServer });
await admin.createTopic(subscription.topic, { queues: 1 });
console.log(`A broker runs in this process, on ${nameServer}. Its topic "orders" has a single queue.`);

const calls: Call[] = [];
const ordersInHandlers: string[] = [];
let overlaps = 0;
let isCardDeclined = true;
await using _consumerA = await startConsumer('A');
await using _consumerB = await startConsumer('B');

heading(`1. Ten orders are sent, interleaved. The payment of ${UNLUCKY} keeps failing.`);
await using producer = new Producer({ nameServer });
for (const { order, step } of interleavedSteps()) {
  await producer.send({ topic: subscription.topic, key: order, tag: step, body: `${order} is ${step}` });
}
const others = ORDERS.filter((order) => order !== UNLUCKY);
const othersCompleted = await eventually(() => others.every(isCompleteInOrder));
const wasParked = await eventually(async () => (await admin.explainKey(unluckyLane)).state === 'parked');
const stepsWhileParked = succeededSteps(UNLUCKY);
drawCalls();

heading(`2. Why is ${UNLUCKY} stuck?  (ordermq key explain orders ${UNLUCKY} --group billing)`);
const { state, head, attempts, lastError, waiting } = await admin.explainKey(unluckyLane);
console.log(`   It is ${state} at "${head?.preview}" after ${attempts} attempts: ${lastError}.`);
console.log(`   Messages waiting behind that one: ${waiting}.`);

heading(
  `3. The card works again, and the order is released.  (ordermq key retry orders ${UNLUCKY} --group billing)`,
);
isCardDeclined = false;
await admin.retryKey(unluckyLane);
const caughtUp = await eventually(async () => (await admin.listGroups()).every(({ lag }) => lag === 0));
drawCalls();

heading('Checks');
check('Every order went created, paid, completed, each step once', ORDERS.every(isCompleteInOrder));
check('No order was in two handlers at once', overlaps === 0);
check('Both consumers shared the one queue', new Set(calls.map(({ consumer }) => consumer)).size === 2);
check(`The other nine orders completed while ${UNLUCKY} was stuck`, othersCompleted && wasParked);
check(`Nothing overtook the failed payment of ${UNLUCKY}`, isDeepStrictEqual(stepsWhileParked, ['created']));
check('The broker has nothing left unfinished', caughtUp);

async function startConsumer(name: string): Promise<PushConsumer> {
  const retry = { maxAttempts: 3, delayMs: 30 };
  const onNotice = (): void => {}; // The picture shows the failures.
  const consumer = new PushConsumer({ nameServer, ...subscription, concurrency: 2, retry, onNotice });
  await consumer.start(async ({ key, tag }) => {
    const order = key!;
    if (ordersInHandlers.includes(order)) overlaps++;
    ordersInHandlers.push(order);
    await sleep(10 + Math.random() * 30);
    ordersInHandlers.splice(ordersInHandlers.indexOf(order), 1);

    const failed = order === UNLUCKY && tag === 'paid' && isCardDeclined;
    calls.push({ order, step: tag!, consumer: name, failed });
    if (failed) throw new Error('card declined');
  });
  return consumer;
}

/** Each order starts a little after the one before, and goes at its own pace. */
function interleavedSteps(): { order: string; step: string }[] {
  return ORDERS.flatMap((order, start) =>
    STEPS.map((step, index) => ({ order, step, at: start + index * (2 + (start % 3)) })),
  ).sort((a, b) => a.at - b.at);
}

function succeededSteps(order: string): string[] {
  return calls.filter((call) => call.order === order && !call.failed).map(({ step }) => step);
}

function isCompleteInOrder(order: string): boolean {
  return isDeepStrictEqual(succeededSteps(order), STEPS);
}

/** Whether the condition came true within 15 seconds. */
async function eventually(condition: () => boolean | Promise<boolean>): Promise<boolean> {
  for (const deadlineMs = Date.now() + 15_000; Date.now() < deadlineMs; await sleep(10)) {
    if (await condition()) return true;
  }
  return false;
}

/** A row for each order, and a column for each call of a handler. */
function drawCalls(): void {
  const symbolOf = ({ step, failed }: Call): string =>
    failed ? styleText('red', 'x') : styleText('green', SYMBOLS[step]!);
  console.log(`   time ->  c created, p paid, D completed, x failed`);
  for (const order of ORDERS) {
    const cells = calls.map((call) => (call.order === order ? symbolOf(call) : styleText('dim', '.')));
    console.log(`   ${order}  ${cells.join(' ')}`);
  }
  console.log(`   consumer ${calls.map(({ consumer }) => consumer).join(' ')}`);
}

function heading(text: string): void {
  console.log(`\n${styleText('bold', text)}\n`);
}

function check(claim: string, holds: boolean): void {
  console.log(`   ${holds ? styleText('green', 'ok    ') : styleText('red', 'FAILED')} ${claim}`);
  if (!holds) process.exitCode = 1;
}
