import { test } from 'vitest';
import { stage } from '../../server/http/stage.ts';
import { getStuck, stockSender } from '../../support/stock-frames.ts';
import { click, openConsole, searchFor, textOf } from './browser.ts';

test('a stuck stock consumer needs attention, and a key behind it leads to the message to skip', async () => {
  const { broker, reaches } = await stage({ stuckAfterMs: 1 });
  await getStuck(broker.address);
  const page = await openConsole(broker);
  const main = page.getByRole('main');
  await textOf(main).toMatch(
    /Needs attention.*order-2 Stuck billing.*Queue 0 has stood at offset 1 for \d+ seconds? ID-2/,
  );
  await textOf(main).not.toContain('Nothing is stuck');

  await searchFor(page, 'order-3');
  const standing = page.getByRole('article', { name: 'billing' });
  await textOf(standing).toMatch(/Blocked.*Waits for order-2 Stuck message ID-2 Stuck for \d+ second/);
  await textOf(standing.getByRole('button')).toBe('Replay…');
  await click(standing, 'link', 'order-2');
  await textOf(standing.getByRole('button')).toBe('Skip… Replay…');
  await click(standing, 'button', 'Skip…');
  await click(page.getByRole('dialog'), 'button', 'Skip it');
  await reaches('billing', { skipped: 1 });
});

test('it is told in Chinese too', async () => {
  const { broker } = await stage({ stuckAfterMs: 1 });
  await getStuck(broker.address);
  const page = await openConsole(broker, '', { locale: 'zh-CN' });
  const main = page.getByRole('main');
  await textOf(main).toMatch(/需要处理.*order-2 已卡住.*队列 0 在位点 1 已停留 \d+ 秒钟 ID-2/);
  await click(main, 'link', 'order-2');
  await textOf(main).toMatch(/持有队列 0，但在位点 1 的消息上已停留.*卡住的消息 ID-2 卡住时长/);
});

test.for([
  ['en-US', 'carries KEYS, such as “<b>order-1”'],
  ['zh-CN', '带有 KEYS，例如“<b>order-1”'],
])("in %s, a topic's page suggests KEYS as its key", async ([locale, hint]) => {
  const { broker } = await stage();
  await stockSender(broker.address)({ KEYS: '<b>order-1' });
  const page = await openConsole(broker, 'topic?topic=orders', { locale });
  await textOf(page.getByRole('main')).toContain(hint);
  await textOf(page.getByRole('main')).toContain('--key-property KEYS');
});
