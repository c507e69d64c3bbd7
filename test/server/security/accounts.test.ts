import { describe, expect, test } from 'vitest';
import { Access } from '../../../src/server/security/access.ts';
import { Accounts } from '../../../src/server/security/accounts.ts';
import { toSettings } from '../../../src/server/settings.ts';

const SHOP = { accessKey: 'shop', secretKey: 'correct horse' };

test('only the right secret of a known key logs in', () => {
  const accounts = new Accounts([SHOP, { accessKey: 'other', secretKey: 'battery staple' }]);
  expect(accounts.authenticate('shop', 'correct horse')?.accessKey).toBe('shop');
  expect(accounts.authenticate('shop', 'battery staple')).toBeUndefined();
  expect(accounts.authenticate('shop', '')).toBeUndefined();
  expect(accounts.authenticate('constructor', 'correct horse')).toBeUndefined();
});

describe('rights', () => {
  const access = new Access({
    accessKey: 'shop',
    topics: { orders: ['write'], 'audit-*': ['read'], 'audit-own': ['admin'], '%*': ['admin'] },
    groups: { billing: ['write'], 'watch-*': ['read'] },
  });

  test.for([
    ['topic', 'orders', 'write'],
    ['topic', 'orders-2', ''],
    ['topic', 'audit-', 'read'],
    ['topic', 'audit', ''],
    ['topic', 'audit-own', 'read write admin'],
    ['topic', 'billing', ''],
    ['topic', 'constructor', ''],
    ['topic', '%RETRY%billing', 'read write'],
    ['topic', '%DLQ%watch-1', ''],
    ['topic', '%DLQ%payroll', ''],
    ['topic', '%DLQ%', ''],
    ['group', 'billing', 'read write'],
    ['group', '%RETRY%billing', ''],
    ['group', 'orders', ''],
  ] as const)('on the %s %s are "%s"', ([kind, name, expected]) => {
    const rights = (['read', 'write', 'admin'] as const).filter((right) =>
      access.isAllowed(right, kind, name),
    );
    expect(rights.join(' ')).toBe(expected);
    expect(access.canSee(kind, name)).toBe(expected !== '');
  });
});

// These stop at the settings, so nothing listens.
describe('settings', () => {
  test.for(['127.0.0.1', '127.8.9.10', '::1', '::ffff:127.0.0.1', 'localhost'])(
    '%s needs nothing',
    (host) => {
      expect(toSettings({ host }).host).toBe(host);
    },
  );

  test.for(['0.0.0.0', '::', '0', '192.0.2.1', '::ffff:192.0.2.1', '127.0.0.1.example', 'localhost.example'])(
    '%s needs accounts or insecure',
    (host) => {
      expect(() => toSettings({ host })).toThrow(/Set accounts, or .* insecure/);
      expect(toSettings({ host, insecure: true }).host).toBe(host);
      expect(toSettings({ host, accounts: [SHOP] }).host).toBe(host);
    },
  );

  test.for([
    [[], /accounts: expected an account/],
    [[SHOP, SHOP], /the same accessKey/],
    [[{ ...SHOP, secretKey: 'horse' }], /0: secretKey/],
    [[{ ...SHOP, accessKey: 'shop:horse' }], /0: accessKey/],
    [[{ ...SHOP, topic: {} }], /"topic"/],
    [[{ ...SHOP, topics: { orders: ['PUB'] } }], /orders: 0: .*"read"/],
    [[{ ...SHOP, topics: { '*-eu': ['read'] } }], /\*-eu: expected a name/],
    [[{ ...SHOP, topics: { '%DLQ%billing': ['read'] } }], /rights on their group/],
  ] as const)('a mistake is named, and the secret is not: %#', ([accounts, problem]) => {
    const attempt = () => toSettings({ accounts: accounts as never });
    expect(attempt).toThrow(problem);
    expect(attempt).not.toThrow(/horse/);
  });
});
