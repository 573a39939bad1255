import js from "@eslint/js";
import globals from "globals";

const MARKUP = "/^(innerHTML|outerHTML|insertAdjacentHTML)$/";

export default [
  { ignores: ["target/"] },
  js.configs.recommended,
  {
    files: ["src/**/*.js"],
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: "error",
      "no-restricted-syntax": ["error", { selector: `Identifier[name=${MARKUP}]`, message: "Text enters a page only as text." }],
    },
  },
  { files: ["tests/**/*.js"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
