"""For each function of `torch.nn` that has a stub or a rule, calls that work.

The checker must know each result in full, unless the line starts with `?`.
"""
# ruff: noqa: E501

_SAMPLES = """
F.linear(f(2, 3), f(4, 3), f(4))
F.linear(f(2, 5, 3), f(3))
F.bilinear(f(2, 3), f(2, 4), f(5, 3, 4), f(5))
F.conv1d(f(2, 4, 7), f(6, 2, 3), f(6), 2, 1, 2, 2)
F.conv2d(f(3, 5, 6), f(4, 3, 2, 3), padding="same")
F.conv3d(f(1, 2, 3, 4, 5), f(3, 2, 2, 2, 2), stride=(1, 2, 3))
F.conv_transpose1d(f(2, 4, 5), f(4, 3, 2), f(6), 3, 1, 2, 2)
F.conv_transpose2d(f(3, 4, 5), f(3, 2, 3, 3), dilation=2, output_padding=1)
F.conv_transpose3d(f(1, 2, 3, 2, 3), f(2, 3, 2, 2, 2), padding=1)
F.conv_tbc(f(5, 2, 3), f(2, 3, 4), f(4), 1)
F.unfold(f(2, 3, 5, 6), (2, 3), 2, 1, 2)
F.fold(f(8, 6), (4, 6), 2, stride=2)
F.max_pool1d(f(2, 7), 3, 2, 1, 2, True)
F.max_pool2d(f(2, 5, 6), (2, 3), [], return_indices=True)[1]
F.max_pool3d(f(1, 2, 4, 5, 6), 2, ceil_mode=True)
F.max_pool1d_with_indices(f(2, 7), 2)[0]
F.max_pool2d_with_indices(f(2, 5, 6), 2)[1]
F.max_pool3d_with_indices(f(2, 4, 5, 6), 2)[0]
F.avg_pool1d(f(2, 5), 2, 3, 1, True)
F.avg_pool2d(f(2, 5, 6), 3, 4, 1, True)
F.avg_pool3d(f(2, 3, 5, 6), 3, 2, 1)
F.lp_pool1d(f(2, 5), 2, 2)
F.lp_pool2d(f(2, 5, 6), 2, (2, 3), 1)
F.lp_pool3d(f(2, 4, 5, 6), 3, 2)
F.adaptive_avg_pool1d(f(2, 5), 1)
F.adaptive_avg_pool2d(f(2, 5, 6), (1, 1))
F.adaptive_avg_pool3d(f(2, 4, 5, 6), (None, 2, 3))
F.adaptive_max_pool1d(f(2, 5), 3)
F.adaptive_max_pool2d(f(2, 5, 6), 1, True)[1]
F.adaptive_max_pool3d(f(2, 4, 5, 6), (1, None, 3))
F.adaptive_max_pool1d_with_indices(f(2, 5), 3)[1]
F.adaptive_max_pool2d_with_indices(f(2, 5, 6), 3)[0]
F.adaptive_max_pool3d_with_indices(f(2, 4, 5, 6), 3)[0]
F.fractional_max_pool2d(f(2, 5, 6), 2, output_ratio=(0.6, 0.7))
F.fractional_max_pool3d(f(2, 4, 5, 6), 2, (2, 3, 4))
F.fractional_max_pool2d_with_indices(f(2, 5, 6), 2, 4)[1]
F.fractional_max_pool3d_with_indices(f(2, 4, 5, 6), 2, 2)[0]
F.max_unpool1d(f(2, 3), i(2, 3), 2, output_size=(7,))
F.max_unpool2d(f(1, 2, 3, 4), i(1, 2, 3, 4), 2, output_size=(1, 2, 6, 9))
F.max_unpool3d(f(1, 2, 3, 2), i(1, 2, 3, 2), 3, 2, 1)
F.pad(f(2, 3), (1, 2, -1, 0))
F.pad(f(2, 3), (2, -1), "reflect")
F.pad(f(2, 3, 4), (5, 0, -1, -1), "replicate")
F.pad(f(2, 3, 4), (4, 1), "circular")
F.interpolate(f(2, 3, 5), scale_factor=1.7)
F.interpolate(f(2, 3, 4, 5), (6, 2), mode="bicubic")
F.interpolate(f(1, 2, 3, 4, 5), scale_factor=(1, 0.5, 2), mode="area")
F.upsample(f(2, 3, 4, 5), 3)
F.upsample_nearest(f(2, 3, 4), scale_factor=2)
F.upsample_bilinear(f(2, 3, 4, 5), (2, 3))
F.grid_sample(f(2, 3, 4, 5), f(2, 6, 7, 2))
F.grid_sample(f(2, 3, 4, 5, 2), f(2, 1, 6, 7, 3))
F.affine_grid(f(2, 2, 3), (2, 5, 4, 6))
F.pixel_shuffle(f(8, 2, 3), 2)
F.pixel_unshuffle(f(2, 3, 4, 6), 2)
F.channel_shuffle(f(2, 6, 3, 3), 3)
F.native_channel_shuffle(f(2, 6, 3), 2)
F.batch_norm(f(2, 3, 4), f(3), f(3), f(3), f(3))
F.instance_norm(f(2, 3, 4), weight=f(3), bias=f(3))
F.group_norm(f(2, 6, 4), 3, f(6), f(6))
F.layer_norm(f(2, 3, 4), (3, 4), f(3, 4), f(3, 4))
F.rms_norm(f(2, 3), [3], f(3))
F.local_response_norm(f(2, 3, 4), 2)
F.normalize(f(2, 3))
F.softmax(f(2, 3), 1, dtype=torch.float64)
F.softmin(f(2, 3), dim=-2)
F.log_softmax(f(2, 3), 0)
F.gumbel_softmax(f(2, 3), dim=1)
F.glu(f(3, 4))
F.prelu(f(2, 3), f(3))
F.threshold(f(2, 3), 1, 2)
F.threshold_(f(2, 3), 1, 2)
F.embedding(i(2, 3), f(5, 4), 2)
F.embedding_bag(i(4), f(5, 3), i(2))
F.one_hot(i(2, 3), 4)
F.cosine_similarity(f(2, 3), f(4, 1, 3), 2)
F.pairwise_distance(f(2, 3), f(2, 3))
F.pdist(f(4, 3))
F.scaled_dot_product_attention(f(2, 3, 4), f(2, 5, 4), f(2, 5, 6), f(3, 5))
F.scaled_dot_product_attention(f(2, 6, 3, 4), f(2, 2, 5, 4), f(2, 2, 5, 7), enable_gqa=True)
F.multi_head_attention_forward(f(3, 4), f(5, 4), f(5, 4), 4, 2, f(12, 4), f(12), None, None, True, 0.0, f(6, 4), f(6))[1]
F.mse_loss(f(2, 3), f(2, 3), reduction="none", weight=f(2, 3))
F.l1_loss(f(2, 3), f(3))
F.smooth_l1_loss(f(2, 3), f(2, 3), reduce=False)
F.huber_loss(f(2, 3), f(2, 3), "sum")
F.kl_div(f(2, 3), f(2, 3), reduction="none")
F.poisson_nll_loss(f(2, 3), f(2, 3))
F.gaussian_nll_loss(f(2, 3), f(2, 3), f(2, 1))
F.gaussian_nll_loss(f(2, 3), f(2, 3), 0.5, reduction="none")
F.hinge_embedding_loss(f(2, 3), f(2, 3), reduction="none")
F.soft_margin_loss(f(2, 3), f(3))
F.binary_cross_entropy(f(2, 3), f(2, 3))
F.binary_cross_entropy_with_logits(f(2, 3), f(2, 3), f(3), reduction="none")
F.multilabel_soft_margin_loss(f(2, 3), f(2, 3), reduction="none")
F.cross_entropy(f(2, 3, 4), i(2, 4), reduction="none")
F.cross_entropy(f(3), i(), f(3))
F.cross_entropy(f(2, 3), f(2, 3), f(3), reduction="none")
F.nll_loss(f(2, 3), i(2), f(3), reduction="none")
F.linear_cross_entropy(f(2, 3), f(4, 3), i(2), linear_bias=f(4), reduction="none")
F.multi_margin_loss(f(3), i(1), reduction="none")
F.multilabel_margin_loss(f(3), i(3))
F.ctc_loss(f(6, 2, 4), i(2, 3), i(2), i(2))
F.margin_ranking_loss(f(2, 3), f(2, 3), f(1, 3))
F.cosine_embedding_loss(f(3), f(3), f())
F.triplet_margin_loss(f(2, 3), f(2, 3), f(2, 3))
F.triplet_margin_with_distance_loss(f(2, 3), f(2, 3), f(2, 3), reduction="none")
torch.constant_pad_nd(f(2, 3), (1, 2))
torch.dropout(f(2, 3), 0.5, True)
torch.batch_norm(f(2, 3), f(3), f(3), f(3), f(3), False, 0.1, 0.1, False)
torch.native_batch_norm(f(2, 3), None, None, None, None, True, 0.1, 0.1)[0]
torch.native_group_norm(f(2, 6), None, None, 2, 6, 1, 3, 0.1)[0]
torch.group_norm(f(2, 6), 3, f(6))
torch.native_layer_norm(f(2, 3), [3], f(3), None, 0.1)[0]
torch.embedding(f(5, 4), i(2, 3))
torch.grid_sampler(f(2, 3, 4, 5), f(2, 6, 7, 2), 0, 0, False)
F.affine_grid(f(2, 3, 4), (2, 5, 4, 6, 2))
nn.init.uniform_(f(2, 3))
nn.init.normal_(f(2, 3), std=0.1)
nn.init.trunc_normal_(f(2, 3))
nn.init.constant_(f(2, 3), 0.5)
nn.init.ones_(f(2, 3))
nn.init.zeros_(f(2, 3))
nn.init.xavier_uniform_(f(2, 3), nn.init.calculate_gain("relu"))
nn.init.xavier_normal_(f(2, 3))
nn.init.kaiming_uniform_(f(2, 3))
nn.init.kaiming_normal_(f(2, 3))
nn.init.orthogonal_(f(2, 3))
nn.init.eye_(f(2, 3))
nn.init.sparse_(f(2, 3), 0.5)
nn.init.dirac_(f(2, 3, 4))
?nn.utils.get_total_norm([f(2, 3)])
?nn.utils.clip_grad_norm_(nn.Linear(2, 3).parameters(), 1.0)
?nn.utils.parameters_to_vector(nn.Linear(2, 3).parameters())
nn.utils.weight_norm(nn.Conv1d(2, 3, 4))(f(2, 5))
nn.utils.spectral_norm(nn.Linear(2, 3))(f(5, 2))
nn.utils.parametrizations.weight_norm(nn.Linear(2, 3))(f(5, 2))
nn.utils.skip_init(nn.Linear, 2, 3)(f(5, 2))
nn.utils.rnn.pad_sequence([f(2, 3), f(4, 3), f(1, 3)], batch_first=True)
nn.GRU(3, 4)(nn.utils.rnn.pack_padded_sequence(f(5, 2, 3), [2, 5], enforce_sorted=False))[1]
nn.utils.rnn.pad_packed_sequence(nn.utils.rnn.pack_padded_sequence(f(2, 5, 3), [2, 4], True, False), total_length=6)[0]
einops.layers.torch.Rearrange("b (h e) -> h b e", h=2)(f(3, 4))
einops.layers.torch.Reduce("b c n -> b c", "max")(f(2, 3, 4))
"""
_ELEMENTWISE = """
alpha_dropout celu celu_ dropout dropout1d dropout2d dropout3d elu elu_ feature_alpha_dropout gelu
hardshrink hardsigmoid hardswish hardtanh hardtanh_ leaky_relu leaky_relu_ logsigmoid mish relu
relu6 relu_ rrelu rrelu_ selu selu_ sigmoid silu softplus softshrink softsign tanh tanhshrink
"""

FUNCTION_SAMPLES = [
    *_SAMPLES.strip().splitlines(),
    *(f"F.{name}(f(2, 3))" for name in _ELEMENTWISE.split()),
]
