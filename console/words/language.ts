const STORAGE_KEY = 'ordermq.language';

const wanted = localStorage.getItem(STORAGE_KEY) ?? navigator.language;

/** Fixed for the life of the page. */
export const language = wanted.startsWith('zh') ? 'zh-CN' : 'en';

export function switchLanguage(): void {
  localStorage.setItem(STORAGE_KEY, language === 'en' ? 'zh-CN' : 'en');
  location.reload();
}
