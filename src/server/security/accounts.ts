import { createHash, randomUUID, timingSafeEqual } from 'node:crypto';
import { OrderMqError } from '../../model/errors.ts';
import { Access } from './access.ts';
import type { Account } from './settings.ts';

/** An account, as a client has proved it. */
export interface Login {
  readonly access: Access;
  /** The secret that it used. Absent if another node has checked that. */
  readonly secretKey?: string;
}

interface Entry {
  /** Always two, so that the time of a refusal does not tell how many an account has. */
  readonly secretKeys: readonly [string, string];
  readonly access: Access | undefined;
}

/** Tells who is asking. An unknown key costs the same work as a wrong secret, and gets the same answer. */
export class Accounts {
  readonly #byKey: ReadonlyMap<string, Entry>;
  readonly #nobody: Entry = { secretKeys: [randomUUID(), randomUUID()], access: undefined };

  constructor(accounts: readonly Account[]) {
    this.#byKey = new Map(
      accounts.map((account): [string, Entry] => {
        const { accessKey, secretKey, previousSecretKey = secretKey } = account;
        return [accessKey, { secretKeys: [secretKey, previousSecretKey], access: new Access(account) }];
      }),
    );
  }

  /** By the secret itself, as a person logs in. */
  authenticate(accessKey: string, secretKey: string): Access | undefined {
    const given = digestOf(secretKey);
    return this.#find(accessKey, (known) => timingSafeEqual(given, digestOf(known)))?.access;
  }

  /** By what the secret makes of a request. No refusal repeats the key, which may be a secret in the wrong place. */
  authenticateSigned(
    accessKey: string | undefined,
    signature: string | undefined,
    sign: (secretKey: string) => string,
  ): Login {
    if (!accessKey || !signature) {
      throw new OrderMqError('ACCESS_DENIED', 'The broker requires credentials, and the request has none');
    }
    const given = Buffer.from(signature);
    const login = this.#find(accessKey, (secretKey) => {
      const expected = Buffer.from(sign(secretKey));
      return given.length === expected.length && timingSafeEqual(given, expected);
    });
    if (login) return login;
    throw new OrderMqError('ACCESS_DENIED', 'The access key or the secret key is wrong');
  }

  /** On another node's word. */
  vouchedFor(accessKey: string): Login | undefined {
    const access = this.#byKey.get(accessKey)?.access;
    return access && { access };
  }

  /** Whether a login under earlier accounts would succeed under these, with all the rights that it had. */
  uphold({ access, secretKey }: Login): boolean {
    const entry = this.#byKey.get(access.accessKey);
    if (!entry?.access?.covers(access)) return false;
    return secretKey === undefined || entry.secretKeys.includes(secretKey);
  }

  #find(accessKey: string, isRight: (secretKey: string) => boolean): Login | undefined {
    const { secretKeys, access } = this.#byKey.get(accessKey) ?? this.#nobody;
    const secretKey = secretKeys.find(isRight);
    return access && secretKey !== undefined ? { access, secretKey } : undefined;
  }
}

const digestOf = (text: string): Buffer => createHash('sha256').update(text).digest();
