from tickwell._util cimport native
