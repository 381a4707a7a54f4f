const js = require("@eslint/js");

// tsc already reports undefined names, and knows Node's globals.
module.exports = [js.configs.recommended, { rules: { "no-undef": "off", eqeqeq: "error", "prefer-const": "error" } }];
