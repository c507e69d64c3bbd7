import type { VNode } from 'preact';
import { Notice } from '../parts/layout.tsx';
import { session } from '../session.ts';
import { words } from '../words/words.ts';

export function LoginPage(): VNode {
  return (
    <main>
      <form class="card login stack" onSubmit={logIn}>
        <h1>{words.login.title}</h1>
        {session.wasRefused && <Notice tone="bad">{words.login.refused}</Notice>}
        <label>
          {words.login.accessKey}
          <input name="accessKey" autocomplete="username" required autofocus />
        </label>
        <label>
          {words.login.secretKey}
          <input name="secretKey" type="password" autocomplete="current-password" required />
        </label>
        <button class="primary">{words.login.title}</button>
      </form>
    </main>
  );
}

function logIn(event: SubmitEvent): void {
  event.preventDefault();
  const form = new FormData(event.target as HTMLFormElement);
  session.logIn((form.get('accessKey') as string).trim(), form.get('secretKey') as string);
}
