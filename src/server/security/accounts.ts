import { createHash, randomUUID, timingSafeEqual } from 'node:crypto';
import { OrderMqError } from '../../model/errors.ts';
import { Access } from './access.ts';
import type { Account } from './settings.ts';

/** Tells who is asking. An unknown key costs the same work as a wrong secret, and gets the same answer. */
export class Accounts {
  readonly #byKey: ReadonlyMap<string, { secretKey: string; access: Access }>;
  readonly #nobody = { secretKey: randomUUID(), access: undefined };

  constructor(accounts: readonly Account[]) {
    this.#byKey = new Map(
      accounts.map((account) => [
        account.accessKey,
        { secretKey: account.secretKey, access: new Access(account) },
      ]),
    );
  }

  /** By the secret itself, as a person logs in. */
  authenticate(accessKey: string, secretKey: string): Access | undefined {
    const account = this.#byKey.get(accessKey) ?? this.#nobody;
    return timingSafeEqual(digestOf(secretKey), digestOf(account.secretKey)) ? account.access : undefined;
  }

  /** By what the secret makes of a request. No refusal repeats the key, which may be a secret in the wrong place. */
  authenticateSigned(
    accessKey: string | undefined,
    signature: string | undefined,
    sign: (secretKey: string) => string,
  ): Access {
    if (!accessKey || !signature) {
      throw new OrderMqError('ACCESS_DENIED', 'The broker requires credentials, and the request has none');
    }
    const { secretKey, access } = this.#byKey.get(accessKey) ?? this.#nobody;
    const expected = Buffer.from(sign(secretKey));
    const given = Buffer.from(signature);
    if (given.length === expected.length && timingSafeEqual(given, expected) && access) return access;
    throw new OrderMqError('ACCESS_DENIED', 'The access key or the secret key is wrong');
  }
}

const digestOf = (text: string): Buffer => createHash('sha256').update(text).digest();
