"""The sources that a report's methods paragraph may cite."""

_REFERENCES = {
    "Aiolli and Donini, 2015": "Aiolli, F. and Donini, M. (2015). EasyMKL: a scalable multiple "
    "kernel learning algorithm. Neurocomputing, 169.",
    "Benjamini and Hochberg, 1995": "Benjamini, Y. and Hochberg, Y. (1995). Controlling the false "
    "discovery rate: a practical and powerful approach to multiple testing. Journal of the Royal "
    "Statistical Society B, 57(1), 289–300.",
    "Chao and Sun, 2016": "Chao, G. and Sun, S. (2016). Multi-kernel maximum entropy "
    "discrimination for multi-view learning. Intelligent Data Analysis, 20(3), 481–493.",
    "Coifman and Lafon, 2006": "Coifman, R. R. and Lafon, S. (2006). Diffusion maps. Applied and "
    "Computational Harmonic Analysis, 21(1), 5–30.",
    "Cortes et al., 2012": "Cortes, C., Mohri, M. and Rostamizadeh, A. (2012). Algorithms for "
    "learning kernels based on centered alignment. Journal of Machine Learning Research, 13, "
    "795–828.",
    "Cox, 1972": "Cox, D. R. (1972). Regression models and life-tables. Journal of the Royal "
    "Statistical Society B, 34(2), 187–220.",
    "Efron, 1977": "Efron, B. (1977). The efficiency of Cox's likelihood function for censored "
    "data. Journal of the American Statistical Association, 72(359), 557–565.",
    "Farquhar et al., 2005": "Farquhar, J., Hardoon, D., Meng, H., Shawe-Taylor, J. and Szedmák, "
    "S. (2005). Two view learning: SVM-2K, theory and practice. Advances in Neural Information "
    "Processing Systems, 18.",
    "Gönen and Alpaydın, 2011": "Gönen, M. and Alpaydın, E. (2011). Multiple kernel learning "
    "algorithms. Journal of Machine Learning Research, 12, 2211–2268.",
    "Graf et al., 1999": "Graf, E., Schmoor, C., Sauerbrei, W. and Schumacher, M. (1999). "
    "Assessment and comparison of prognostic classification schemes for survival data. Statistics "
    "in Medicine, 18, 2529–2545.",
    "Harrell et al., 1982": "Harrell, F. E., Califf, R. M., Pryor, D. B., Lee, K. L. and Rosati, "
    "R. A. (1982). Evaluating the yield of medical tests. JAMA, 247(18), 2543–2546.",
    "Hubert and Arabie, 1985": "Hubert, L. and Arabie, P. (1985). Comparing partitions. Journal of "
    "Classification, 2, 193–218.",
    "Kaplan and Meier, 1958": "Kaplan, E. L. and Meier, P. (1958). Nonparametric estimation from "
    "incomplete observations. Journal of the American Statistical Association, 53(282), 457–481.",
    "Kloft et al., 2011": "Kloft, M., Brefeld, U., Sonnenburg, S. and Zien, A. (2011). ℓp-norm "
    "multiple kernel learning. Journal of Machine Learning Research, 12, 953–997.",
    "Korn and Graubard, 1998": "Korn, E. L. and Graubard, B. I. (1998). Confidence intervals for "
    "proportions with small expected number of positive counts estimated from survey data. Survey "
    "Methodology, 24(2), 193–201.",
    "Meinshausen and Bühlmann, 2010": "Meinshausen, N. and Bühlmann, P. (2010). Stability "
    "selection. Journal of the Royal Statistical Society B, 72(4), 417–473.",
    "Nadeau and Bengio, 2003": "Nadeau, C. and Bengio, Y. (2003). Inference for the generalization "
    "error. Machine Learning, 52(3), 239–281.",
    "Niu and Duan, 2019": "Niu, G. and Duan, Z. (2019). Inner product optimization for effective "
    "multiple kernel learning. IOP Conference Series: Earth and Environmental Science, 234, "
    "012063.",
    "Ojala and Garriga, 2010": "Ojala, M. and Garriga, G. C. (2010). Permutation tests for "
    "studying classifier performance. Journal of Machine Learning Research, 11, 1833–1863.",
    "Pedregosa et al., 2011": "Pedregosa, F. et al. (2011). Scikit-learn: machine learning in "
    "Python. Journal of Machine Learning Research, 12, 2825–2830.",
    "Sun and Chao, 2013": "Sun, S. and Chao, G. (2013). Multi-view maximum entropy discrimination. "
    "Proceedings of the 23rd International Joint Conference on Artificial Intelligence, 1706–1712.",
    "Uno et al., 2011": "Uno, H., Cai, T., Pencina, M. J., D'Agostino, R. B. and Wei, L. J. "
    "(2011). On the C-statistics for evaluating overall adequacy of risk prediction procedures "
    "with censored survival data. Statistics in Medicine, 30(10), 1105–1117.",
}


def cited_in(text: str) -> list[str]:
    """The full references of the citations in a text."""
    return [reference for citation, reference in _REFERENCES.items() if citation in text]
