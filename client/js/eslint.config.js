import js from '@eslint/js';
import globals from 'globals';

export default [
  { ignores: ['types'] },
  js.configs.recommended,
  {
    languageOptions: { ecmaVersion: 2022, globals: globals['shared-node-browser'] },
    rules: { eqeqeq: 'error', 'no-var': 'error', 'prefer-const': 'error', 'no-shadow': 'error' },
  },
];
