import { expect, test } from 'vitest';
import { History } from '../support/history.ts';

/** Three acknowledged sends of one key, at the positions 1 to 3. */
async function threeSends() {
  const history = new History();
  const store = (id: string, position: number) =>
    history.log.set(position, { id, position, key: 'A', queueId: 0, offset: position });
  const send = (id: string, result: Promise<{ position: bigint }>) =>
    history.send({ id, producer: 'p', orderedBy: 'A' }, result);
  const start = (position: number, consumer = 'c1') =>
    history.start({ group: 'g', consumer, id: `A${position}`, position });
  for (const position of [1, 2, 3]) {
    await send(`A${position}`, Promise.resolve({ position: BigInt(position) }));
    store(`A${position}`, position);
  }
  const handle = (...positions: number[]) => positions.forEach((position) => start(position).end(true));
  return { history, store, send, start, handle };
}

type Story = (stage: Awaited<ReturnType<typeof threeSends>>) => unknown;
const failure = (code: string) => Promise.reject(Object.assign(new Error(code), { code }));

test.each<[string, string[], Story]>([
  ['sends that are stored', [], () => {}],
  ['an acknowledged send that is gone', ['loss'], ({ history }) => history.log.delete(2)],
  ['a second copy', ['duplicate', 'send order'], ({ store }) => store('A2', 4)],
  [
    'a refused send that is stored',
    ['phantom'],
    ({ store, send }) => send('A4', failure('DISK_FULL')).then(() => store('A4', 4)),
  ],
  [
    'an unknown outcome that is stored',
    [],
    ({ store, send }) => send('A4', failure('OUTCOME_UNKNOWN')).then(() => store('A4', 4)),
  ],
  [
    'a send that is stored before earlier ones',
    ['send order'],
    ({ store, send }) => send('A4', failure('OUTCOME_UNKNOWN')).then(() => store('A4', 0)),
  ],
  [
    'a success behind an unreported failure',
    ['send failure'],
    ({ store, send }) =>
      Promise.all([send('A4', failure('TIMEOUT')), send('A5', Promise.resolve({ position: 5n }))]).then(() =>
        store('A5', 5),
      ),
  ],
  ['a send that never settles', ['progress'], ({ send }) => void send('A4', new Promise(() => {}))],
])('sending: %s breaks %j', async (_, rules, story) => {
  const stage = await threeSends();
  await story(stage);
  expect([...new Set(stage.history.check([]).map(({ rule }) => rule))]).toEqual(rules);
});

test.each<[string, string[], Story]>([
  ['a replay in order', [], ({ handle }) => handle(1, 2, 1, 2, 3)],
  ['a replay with a hole', ['consume order'], ({ handle }) => handle(1, 2, 1, 3)],
  ['a message that is never handled', ['progress'], ({ handle }) => handle(1, 2)],
  [
    'going on after a failure',
    ['consume order', 'progress'],
    ({ start, handle }) => [start(1).end(false), handle(2, 3)],
  ],
  ['going on after a skip', [], ({ history, handle }) => [history.pass('g', 'A1'), handle(2, 3)]],
  ['a second holder', ['two holders'], ({ start, handle }) => [start(1, 'c2'), handle(1, 2, 3)]],
  [
    'taking over from a frozen holder',
    [],
    ({ history, start, handle }) => [start(1, 'c2'), history.freeze('c2'), handle(1, 2, 3)],
  ],
  [
    'a reset that replays nothing',
    ['progress'],
    ({ history, handle }) => [
      handle(1, 2, 3),
      history.resets.push({ group: 'g', at: history.now(), offsets: [2], mayGoForward: false }),
    ],
  ],
])('consuming: %s breaks %j', async (_, rules, story) => {
  const stage = await threeSends();
  await story(stage);
  expect([...new Set(stage.history.check([{ name: 'g' }]).map(({ rule }) => rule))]).toEqual(rules);
});
