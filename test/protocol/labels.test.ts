import { expect, test } from 'vitest';
import { dedupIdentity, encodeLabels, LabelKind, Labels } from '../../src/protocol/message/labels.ts';

test('each draft finds its own label, and a batch without any has none', () => {
  const identity = dedupIdentity('订单', 'paid');
  const sent = [undefined, LabelKind.dedupId + identity, `${LabelKind.cancelById}7F`];
  const labels = new Labels(encodeLabels(sent.map((label) => ({ label })))!, 3);
  expect([0, 1, 2].map((place) => labels.kind(place))).toEqual([
    LabelKind.none,
    LabelKind.dedupId,
    LabelKind.cancelById,
  ]);
  expect([1, 2].map((place) => labels.identity(place).toString())).toEqual([identity, '7F']);
  expect(encodeLabels([{ label: undefined }])).toBeUndefined();
});

test.for(['', 'da\u0002', 'da\u0002db', 'da\u0002db\u0002\u0002', 'da\u0002xb\u0002'])(
  '%j is no labels of two drafts',
  (text) => {
    expect(() => new Labels(Buffer.from(text), 2)).toThrow('its labels do not fit it');
  },
);
