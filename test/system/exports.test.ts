// A name that is exported is a promise. Adding or removing one should be a decision, so it shows here.
import { expect, test } from 'vitest';
import * as broker from '../../src/broker.ts';
import * as client from '../../src/index.ts';

test('ordermq exports these values, and no others', () => {
  expect(Object.keys(client).sort()).toEqual([
    'Admin',
    'MemoryIdempotenceStore',
    'OrderMqError',
    'PermanentError',
    'PostgresIdempotenceStore',
    'PostgresOutbox',
    'Producer',
    'PullConsumer',
    'PushConsumer',
    'RetryLater',
    'checkMessage',
    'idempotenceRule',
    'idempotent',
    'idempotentBatch',
    'isStockName',
  ]);
});

test('ordermq/broker exports these values, and no others', () => {
  expect(Object.keys(broker).sort()).toEqual([
    'backUpBroker',
    'restoreDataFolder',
    'startBroker',
    'verifyDataFolder',
  ]);
});
