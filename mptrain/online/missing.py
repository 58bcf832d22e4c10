"""The flags of Vowpal Wabbit 9.11 that mptrain lacks, and what to use in their place."""

import difflib
from collections.abc import Sequence

# Flags that share their advice stand together. Those under "" have no counterpart.
ADVICE = {
    "run `mptrain --version`": "version",
    "use --no_stdin to check the flags without data": "dry_run",
    "pipe the lines through head": "examples initial_pass_length",
    "use --loss_function quantile": "expectile_q",
    "give the labels as -1 and 1, or 0 and 1": "logistic_min logistic_max",
    "number the classes from 1": "named_labels",
    "use --ignore for a whole namespace": "ignore_linear ignore_features_dsjson_experimental",
    "rename the namespaces in the data": "redefine",
    "use --ngram": "skips",
    "use -q or --interactions": "experimental_full_name_interactions permutations interact "
    "leave_duplicate_interactions stage_poly sched_exponent batch_sz batch_sz_no_doubling",
    "write the examples in the text format": "json dsjson flatbuffer",
    "give the table with -d, and its label with --target": "csv csv_separator csv_header "
    "csv_no_file_header csv_ns_value",
    "use --quiet": "driver_output_off log_level limit_output",
    "redirect stderr": "driver_output log_output",
    "use --readable_model or --invert_hash": "hexfloat_weights audit_regressor "
    "dump_json_weights_experimental dump_json_weights_include_feature_names_experimental "
    "dump_json_weights_include_extra_online_state_experimental",
    "run a pass at a time, with -i and -f": "save_per_pass",
    "use -i to start from a model": "input_feature_regularizer output_feature_regularizer_binary "
    "output_feature_regularizer_text",
    "use --mpi, under mpiexec": "span_server span_server_port unique_id total node",
    "send the text to the port of a --daemon": "sendto",
    "use --print-json": "extra_metrics",
    "use --audit": "print",
    "use -t": "noop",
    "use --passes": "replay_b replay_b_count replay_c replay_c_count replay_m replay_m_count",
    "use --l2": "sparse_l2",
    "use -r for the scores": "scores",
    "use --lrq": "rank new_mf",
    "use --coin, which needs no learning rate": "pistol freegrad restart project fepsilon "
    "flipschitz_const",
    "use gradient descent with --passes, or --ftrl": "bfgs conjugate_gradient hessian_on mem "
    "termination svrg stage_size OjaNewton sketch_size epoch_size alpha_inverse "
    "learning_rate_cnt normalize random_init adax",
    "use --active": "active_cover beta_scale oracular direct cs_active domination range_c "
    "max_labels min_labels cost_max cost_min csa_debug",
    "compare options with `mptrain sweep`": "automl default_lease priority_type "
    "priority_challengers verbose_metrics csv_trace interaction_type oracle_type "
    "debug_reversed_learn automl_significance_level fixed_significance_level reward_as_cost "
    "tol_x opt_func",
    "use `mptrain train` for a network": "nn inpass multitask dropout meanfield boosting "
    "gamma alg autolink ksvm reprocess pool_greedy para_active pool_size subsample kernel degree",
    "use `mptrain train`, which takes several labels for a row": "multilabel_oaa plt kary_tree "
    "threshold top_k plt_force_load_legacy_model",
    "use --oaa K": "ect error log_multi no_progress swap_resistance oaa_subsample recall_tree "
    "max_candidates bern_hyper max_depth node_only randomized_routing memory_tree "
    "max_number_of_labels leaf_example_multiplier dream_repeats top_K learn_at_leaf oas "
    "dream_at_update online emt emt_tree emt_leaf emt_scorer emt_initial emt_router",
    "use --csoaa_ldf": "wap_ldf ldf_override",
    "explore with --epsilon or --squarecb": "first bag greedify cover nounif psi "
    "regcb regcbopt cb_min_cost cb_max_cost elim "
    "rnd rnd_alpha rnd_invlambda softmax lambda synthcover synthcoverpsi synthcoversize "
    "graph_feedback large_action_space max_actions spanner_c thread_pool_size block_size "
    "las_hint_explicit_simd two_pass_svd action_cache_slack epsilon_decay model_count min_scope "
    "epsilon_decay_significance_level epsilon_decay_audit constant_epsilon "
    "bonferroni_denominator min_champ_examples initial_epsilon shift_model_bounds "
    "challenger_epsilon",
    "draw the action from the printed probabilities": "cb_sample",
    "estimate a policy's cost with `mptrain eval MODEL --data LOG`": "eval explore_eval "
    "multiplier target_rate multiworld_test learn exclude_eval baseline_challenger_cb cb_c_alpha "
    "cb_c_tau",
    "use --clip_p to limit the weights": "cb_dro cb_dro_alpha cb_dro_tau cb_dro_wmax",
    "use --oaa or --csoaa on labeled data, or --cb_explore on a log": "cbify cbify_cs cbify_ldf "
    "cbify_reg loss0 loss1 flip_loss_sign loss_option loss_report loss_01_ratio warm_cb "
    "warm_cb_cs warm_start interaction warm_start_update interaction_update "
    "corrupt_type_warm_start corrupt_prob_warm_start choices_lambda lambda_scheme "
    "overwrite_label sim_bandit",
    "use --cb_explore_adf, with an event for each slot": "ccb_explore_adf all_slots_loss "
    "ccb_no_slot_index slates",
    "cut the range into K actions for --cb_explore K": "cats cats_pdf cats_tree tree_bandwidth "
    "cb_discrete min_value max_value bandwidth cb_explore_pdf pmf_to_pdf get_pmf sample_pdf cbzo "
    "policy",
    "use --cb K": "ot",
    "leave it out": "sort_features no_daemon chain_hash ring_size example_queue_limit "
    "sparse_weights preserve_performance_counters id no_predict cb_force_legacy cb_to_cbadf "
    "per_model_save_load dont_output_best_constant cs_absolute_loss",
    "": "no_bias_regularization constant feature_limit affix spelling dictionary dictionary_path "
    "feature_mask initial_weight random_weights normal_weights truncated_normal_weights l1_state "
    "l2_state alpha radius baseline lr_multiplier global_only check_enabled bootstrap bs_type "
    "confidence confidence_after_training experimental_igl lda lda_alpha lda_rho lda_D "
    "lda_epsilon minibatch math-mode metrics marginal initial_denominator initial_numerator "
    "compete update_before_learn unweighted_marginals decay top search search_task "
    "search_metatask search_interpolation search_rollout search_rollin search_passes_per_policy "
    "search_beta search_alpha search_total_nb_policies search_trained_nb_policies "
    "search_allowed_transitions search_subsample_time search_neighbor_features "
    "search_rollout_num_steps search_history_length search_no_caching search_xv "
    "search_perturb_oracle search_linear_ordering search_active_verify search_save_every_k_runs",
}
MISSING = {f"--{name}": advice for advice, names in ADVICE.items() for name in names.split()}
MISSING["-C"] = MISSING["--constant"]


def _advice(flag: str, known: Sequence[str]) -> str:
    if flag in MISSING:
        return MISSING[flag]
    similar = difflib.get_close_matches(flag, known, 1, 0.8)
    return f"did you mean {similar[0]}?" if similar else ""


def refusal_of(flags: Sequence[str], known: Sequence[str]) -> str:
    """Return one line that names the flags, each group with its advice. `known` are ours."""
    groups: dict[str, list[str]] = {}
    for flag in dict.fromkeys(flags):
        groups.setdefault(_advice(flag, known), []).append(flag)
    parts = [
        ", ".join(names) + (f" ({advice})" if advice else "") for advice, names in groups.items()
    ]
    return f"mptrain online does not have {', '.join(parts)}"
