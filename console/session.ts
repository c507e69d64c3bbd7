// Who is logged in. The credentials live in this tab alone, and go only into requests that the console makes.
const STORAGE_KEY = 'ordermq.login';

class Session extends EventTarget {
  needsLogIn = false;
  /** The last credentials were refused. */
  wasRefused = false;
  #login = sessionStorage.getItem(STORAGE_KEY) ?? undefined;

  get accessKey(): string | undefined {
    return this.#login?.split(':')[0];
  }

  get authorization(): string | undefined {
    return this.#login && `Basic ${btoa(String.fromCharCode(...new TextEncoder().encode(this.#login)))}`;
  }

  logIn(accessKey: string, secretKey: string): void {
    this.#login = `${accessKey}:${secretKey}`;
    sessionStorage.setItem(STORAGE_KEY, this.#login);
    this.needsLogIn = false;
    this.dispatchEvent(new Event('change'));
  }

  demandLogIn(): void {
    this.wasRefused = this.#login !== undefined;
    this.#login = undefined;
    sessionStorage.removeItem(STORAGE_KEY);
    this.needsLogIn = true;
    this.dispatchEvent(new Event('change'));
  }

  /** Reloads, so that nothing that the account could see stays in memory. */
  logOut(): void {
    sessionStorage.removeItem(STORAGE_KEY);
    location.reload();
  }
}

export const session = new Session();
