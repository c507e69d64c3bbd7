import { chinese } from './chinese.ts';
import { english } from './english.ts';
import { language } from './language.ts';

export const words = language === 'en' ? english : chinese;
