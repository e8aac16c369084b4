"""The controller: budgets, the ledger, the weight rules and their kernels."""
