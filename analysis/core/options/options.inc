// The table of options. A row gives the member of Options, the flag of `memguard run`, the help and the manual.
// MEMGUARD_OPTION(type, member, parser, variable, flag, values, default, help)
MEMGUARD_OPTION(Mode, mode, parse_choice, "MEMGUARD_MODE", "mode", "fix|report|strict|off", "fix",
                "`fix` gives each rule its default action. `report` logs, and forwards every call unchanged. "
                "`strict` refuses what would be fixed, but for races that are only likely. `off` does nothing.")
MEMGUARD_OPTION(Level, level, parse_choice, "MEMGUARD_LEVEL", "level", "copies|standard|deep", "standard",
                "What is checked. `copies` has copies, fills, frees, mappings and the CPU's accesses. "
                "`standard` adds launches, BLAS matrices, pool blocks and the order of streams. "
                "`deep`, for test suites, adds kernels' own accesses, the host heap, watched pinned pages and latent races.")
MEMGUARD_OPTION(RuleActions, rules, parse_rules, "MEMGUARD_RULES", "rules", "RULE=ACTION,...", "",
                "Actions for single rules, over the mode: `ignore`, `report`, `fix`, `refuse` or `abort`. "
                "The rule `all` names every rule, and later items win.")
// The member is absent if the variable is unset, and empty for `none`.
MEMGUARD_OPTION(std::optional<std::string>, log, parse_log, "MEMGUARD_LOG", "log", "PATH", kDefaultLogPath,
                "The log's path, with `%p` for the pid, `%h` the host and `%r` the rank; `-` for stderr; or "
                "`none`. A missing folder is made. If unset, the log is made at the first finding or failed "
                "allocation; if set, by every process that uses a GPU.")
MEMGUARD_OPTION(Verbosity, verbosity, parse_choice, "MEMGUARD_VERBOSITY", "verbosity",
                "quiet|findings|summary|trace", "findings",
                "What goes to stderr: nothing; the first finding from each site and a count at exit; also the "
                "calls seen; or also a line for every call.")
MEMGUARD_OPTION(unsigned, exit_code, parse_up_to<255>, "MEMGUARD_EXITCODE", "exitcode", "STATUS", "0",
                "The exit status, up to 255, for a run that had findings and would have exited with 0.")
MEMGUARD_OPTION(bool, abort_on_refusal, parse_choice, "MEMGUARD_ABORT_ON_REFUSAL", "abort-on-refusal", "0|1", "0",
                "`1` ends the process with `SIGABRT` at the first `refused` finding, for programs that ignore "
                "return codes. Repairs go on.")
MEMGUARD_OPTION(std::string, suppress, parse_text, "MEMGUARD_SUPPRESS", "suppress", "FILE", "",
                "A file of `rule:pattern` lines, matched against the functions and modules in a finding's stack.")
MEMGUARD_OPTION(unsigned, stack_depth, parse_up_to<kMaxStackDepth>, "MEMGUARD_STACK_DEPTH", "stack-depth",
                "FRAMES", "16", "Frames kept for each allocation and free, up to 128.")
MEMGUARD_OPTION(PeerPath, peer, parse_choice, "MEMGUARD_PEER", "peer", "auto|stage", "auto",
                "`stage` sends every copy between devices through the host, for machines whose peer path "
                "returns success and wrong data.")
MEMGUARD_OPTION(bool, cupti, parse_choice, "MEMGUARD_CUPTI", "cupti", "0|1", "0",
                "`1` adds the CUPTI layer, which explains calls that the CUDA runtime rejects by itself and "
                "audits the wrappers. It takes the one subscriber slot that profilers need.")
MEMGUARD_OPTION(RepairStrategy, repair, parse_choice, "MEMGUARD_REPAIR", "repair", "auto|pieces|kernel", "auto",
                "How a sparse copy is sent: as plain copies, by a strided-copy kernel, or by the kernel once "
                "plain copies have become costly.")
MEMGUARD_OPTION(TablePlace, table, parse_choice, "MEMGUARD_TABLE", "table", "shared|private", "shared",
                "Where the table of ranges lives. `private` uses no shared memory; `memguard inspect` and "
                "other processes' `ipc-orphan` checks then cannot see it.")
MEMGUARD_OPTION(CupyAllocator, cupy_allocator, parse_choice, "MEMGUARD_CUPY_ALLOCATOR", "cupy-allocator", "own|async",
                "own",
                "`async` starts CuPy with `malloc_async` in place of its pool, so that each array is an allocation of its own.")
