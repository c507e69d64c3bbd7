import pLimit from 'p-limit';
import type { Logger } from 'pino';
import { parseAddress } from '../../model/address.ts';
import { messageOf, type OrderMqError } from '../../model/errors.ts';
import { Accounts, type Login } from './accounts.ts';
import { type Reloadable, type SecurityOptions, toReloaded } from './settings.ts';
import { checkIsValidNow, checkStillNames, loadTls, type Tls } from './tls.ts';

/** A function is called in its turn, and what it throws refuses the reload. */
export type ReloadSource = Reloadable | (() => Reloadable | Promise<Reloadable>);

type Options = SecurityOptions & { readonly advertise?: string | undefined };

/** The accounts and the certificate in force. Whoever needs one asks each time, since a reload replaces them. */
export class Security {
  accounts: Accounts | undefined;
  tls: Tls | undefined;
  loadedAtMs = Date.now();
  wasReloadRefused = false;
  #options: SecurityOptions;
  readonly #advertise: string | undefined;
  readonly #logger: Logger;
  /** For each connection, the last login of each account. */
  readonly #logins = new WeakMap<object, Map<string, Login>>();
  readonly #listeners: (() => void)[] = [];
  readonly #inTurn = pLimit(1);

  static async load(options: Options, logger: Logger): Promise<Security> {
    return new Security(options, await loadTls(options), logger);
  }

  private constructor(options: Options, tls: Tls | undefined, logger: Logger) {
    this.accounts = options.accounts && new Accounts(options.accounts);
    this.tls = tls;
    this.#options = options;
    this.#advertise = options.advertise;
    this.#logger = logger;
  }

  /** Listeners are called in the same synchronous stretch as the change, so no request comes between. */
  onReload(listener: () => void): void {
    this.#listeners.push(listener);
  }

  /** Takes all of it or none. */
  reload(source: ReloadSource): Promise<void> {
    return this.#inTurn(async () => {
      const { options, tls } = await this.#read(source).catch((error: unknown) => {
        this.wasReloadRefused = true;
        this.#logger.error(
          `Refused a reload, and kept the accounts and the certificate. ${messageOf(error)}`,
        );
        throw error;
      });
      this.#options = options;
      this.accounts = options.accounts && new Accounts(options.accounts);
      this.tls = tls;
      this.loadedAtMs = Date.now();
      this.wasReloadRefused = false;
      for (const listener of this.#listeners) listener();
      const loaded = { accounts: options.accounts?.length, certificateExpires: tls?.certificate.validTo };
      this.#logger.info(loaded, options.accounts || tls ? 'Reloaded' : 'There is nothing to reload');
    });
  }

  noteLogin(connection: object, login: Login): void {
    let logins = this.#logins.get(connection);
    if (!logins) this.#logins.set(connection, (logins = new Map()));
    logins.set(login.access.accessKey, login);
  }

  /**
   * Each request is judged anew, but a long poll, a stream, a membership and a producer's registration outlast
   * their requests. They all end with their connection, so one that has lost a secret or a right must be closed.
   */
  revocationOf(connection: object): OrderMqError | undefined {
    const logins = [...(this.#logins.get(connection)?.values() ?? [])];
    const lost = logins.find((login) => !this.accounts?.uphold(login));
    return lost?.access.denial('has lost this secret, or a right, in a reload');
  }

  async #read(source: ReloadSource): Promise<{ options: SecurityOptions; tls: Tls | undefined }> {
    const options = toReloaded(this.#options, typeof source === 'function' ? await source() : source);
    const tls = await loadTls(options);
    // One that has run out while in force must not keep a secret from being removed.
    if (tls && !tls.cert.equals(this.tls!.cert)) checkIsValidNow(tls);
    if (tls && this.#advertise !== undefined)
      checkStillNames(parseAddress(this.#advertise).host, this.tls!, tls);
    return { options, tls };
  }
}
