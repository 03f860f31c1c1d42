"""The node cases that fail, by reason. Every case that a pattern matches must fail."""

KNOWN_FAILURES = {
    "Strings are not tensors of numbers.": (
        "ai_onnx_ml_label_encoder_*",
        "equal_string*",
        "regex_full_match_*",
        "string_concat*",
        "string_split_*",
        "strnormalizer_*",
    ),
    "Sequences and optionals are not tensors of numbers.": (
        "identity_opt",
        "identity_sequence",
        "if_opt",
        "if_seq",
        "loop13_seq",
        "loop16_seq_none",
        "optional_get_element_optional_*",
        "optional_get_element_sequence",
        "optional_has_element_empty_optional_input",
        "optional_has_element_optional_input",
        "optional_has_element_tensor_input",
        "sequence_*",
        "split_to_sequence_*",
    ),
    "Only If, Loop and Scan may have a subgraph. The expanded forms of these cases pass.": (
        "flexattention_causal_mask",
        "flexattention_prob_mod",
        "flexattention_relative_positional",
        "flexattention_score_mod",
        "flexattention_soft_cap",
    ),
    "Scan had a batch axis in opset 8, and that form is refused.": ("scan_sum",),
    "The case expects the very draws of the generator that made it.": ("bernoulli*",),
    "The expansion takes log(1 + tiny), which is 0 in its own type. The operator itself passes.": (
        "logsoftmax_small_log_probability_*_expanded",
        "logsoftmax_small_log_probability_*_expanded_ver18",
    ),
    "The case computes in float16, and we only store it: 2 of 192 values are off by 2 ulps.": (
        "attention_4d_causal_fp16_expanded",
    ),
    "The case counts taps past the end of the input as padding, unlike ONNX Runtime and us.": (
        "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    ),
}
