// The checker's rules for transactions and recalls can fail, and let pass what a sound broker may do.
import { expect, test } from 'vitest';
import { type Decision, History, type Outgoing } from '../../support/history.ts';

function emptyHistory() {
  const history = new History();
  const send = (id: string, position: number, more: Partial<Outgoing> = {}) =>
    history.send(
      { id, producer: 'p', orderedBy: 'A', ...more },
      Promise.resolve({ position: BigInt(position) }),
    );
  const hold = async (id: string, position: number, more: Partial<Outgoing>) => {
    await send(id, position, more);
    history.timeline.held.set(position, id);
  };
  const store = (id: string, position: number) =>
    history.log.set(position, { id, position, queueId: 0, offset: position });
  const decide =
    (verdict: Decision['verdict']) =>
    (id: string, outcome: Decision['outcome'] = 'accepted', connection?: number) =>
      history.decide({ id, verdict, connection }, Promise.resolve(outcome));
  return {
    history,
    store,
    begin: (id: string, position: number) => hold(id, position, { isTransactional: true }),
    delay: (id: string, position: number) => hold(id, position, { isDelayed: true }),
    commit: decide('commit'),
    rollBack: decide('rollback'),
    add: (id: string, position: number, connection?: number) =>
      send(id, position, { connection }).then(() => store(id, position)),
    /** Returns the way to put the backup back. */
    backUp() {
      const [{ timeline }, log, at] = [history, [...history.log], history.now()];
      return () => {
        history.goBackTo(timeline, at);
        for (const entry of log) history.log.set(...entry);
        for (const entry of timeline.held) history.timeline.held.set(...entry);
      };
    },
  };
}

type Stage = ReturnType<typeof emptyHistory>;
/** Each step is awaited before the next. */
type Story = [string, string[], ...((stage: Stage) => unknown)[]];

const commit = (s: Stage) => s.commit('T');
const rollBack = (s: Stage) => s.rollBack('T');
const store = (s: Stage) => s.store('T', 10);

async function rulesBrokenBy(steps: ((stage: Stage) => unknown)[]) {
  const stage = emptyHistory();
  for (const step of steps) await step(stage);
  return [...new Set(stage.history.check([]).map(({ rule }) => rule))];
}

test.for<Story>([
  ['committed, and stored', [], commit, store],
  ['rolled back, and not stored', [], rollBack],
  ['committed, and not stored', ['loss'], commit],
  ['open, and forgotten', ['loss']],
  ['acknowledged, and not held', ['loss'], (s) => s.history.timeline.held.clear()],
  ['committed twice, and stored twice', ['duplicate'], commit, commit, store, (s) => s.store('T', 11)],
  ['open, and stored', ['uncommitted'], store],
  ['rolled back, and stored', ['uncommitted'], rollBack, store],
  ['stored by a commit that was refused', ['uncommitted'], (s) => s.commit('T', 'refused'), store],
  ['stored by a commit that had no answer', [], (s) => s.commit('T', 'unknown'), store],
  ['dropped by a rollback behind such a commit', [], (s) => s.commit('T', 'unknown'), rollBack],
  ['stored by a commit behind a rollback', ['first decision'], rollBack, commit, store],
  ['dropped by a rollback behind a commit', ['first decision'], commit, rollBack],
  [
    'stored by the winner of two decisions at once',
    [],
    (s) => Promise.all([s.rollBack('T', 'refused', 1), s.commit('T', 'accepted', 2)]),
    store,
  ],
  [
    'stored, with two decisions at once both accepted',
    ['first decision'],
    (s) => Promise.all([s.rollBack('T', 'accepted', 1), s.commit('T', 'accepted', 2)]),
    store,
  ],
  ['behind a send from before its commit', [], (s) => s.add('A', 9), commit, store],
  ['ahead of a send from before its commit', ['commit order'], (s) => s.add('A', 11), commit, store],
  ['behind a send from after its commit', ['commit order'], commit, store, (s) => s.add('A', 9)],
  [
    'behind a send that another connection made during its commit',
    [],
    (s) => Promise.all([s.commit('T', 'accepted', 1), s.add('A', 9, 2)]),
    store,
  ],
  [
    'behind a send that followed its commit on one connection',
    ['commit order'],
    (s) => Promise.all([s.commit('T', 'accepted', 1), s.add('A', 9, 1)]),
    store,
  ],
  [
    'ahead of one that was begun later and committed first',
    ['commit order'],
    (s) => s.begin('U', 2),
    (s) => s.commit('U'),
    commit,
    store,
    (s) => s.store('U', 11),
  ],
  [
    'committed after the log went back on its rollback',
    [],
    async (s) => {
      const putBack = s.backUp();
      await rollBack(s);
      putBack();
    },
    commit,
    store,
  ],
  [
    'committed after the log went back, but not past its rollback',
    ['first decision'],
    rollBack,
    (s) => s.backUp()(),
    commit,
    store,
  ],
])('a transaction that is %s', async ([, rules, ...steps]) => {
  expect(await rulesBrokenBy([(s) => s.begin('T', 1), ...steps])).toEqual(rules);
});

test.for<Story>([
  ['recalled, and not stored', [], rollBack],
  ['recalled, and stored', ['recall'], rollBack, store],
  ['stored, when its recall had no answer', [], (s) => s.rollBack('T', 'unknown'), store],
  ['dropped by a recall that had no answer', [], (s) => s.rollBack('T', 'unknown')],
  ['dropped by a recall that was refused', ['loss'], (s) => s.rollBack('T', 'refused')],
])('a delayed message that is %s', async ([, rules, ...steps]) => {
  expect(await rulesBrokenBy([(s) => s.delay('T', 1), ...steps])).toEqual(rules);
});

test.for([
  ['before it was delivered', ['recall'], 1],
  ['after it was delivered', [], -1],
] as const)('a cancellation that is refused %s', async ([, rules, stepsLater]) => {
  const { history, delay } = emptyHistory();
  await delay('D', 5);
  await history.decide({ id: 'D', verdict: 'rollback', isBehindSend: true }, Promise.resolve('refused'));
  const at = history.decisions[0].settledAt + stepsLater;
  history.log.set(10, { id: 'D', position: 10, queueId: 0, offset: 0, at });
  expect(history.check([]).map(({ rule }) => rule)).toEqual(rules);
});
