# Makes frame.csv and model_matrices.json. Run it from this folder: Rscript make_fixtures.R
library(splines)
library(jsonlite)

set.seed(1)
n <- 40
made <- data.frame(
  t = rep(0:1, n / 2),
  age = round(runif(n, 18, 70)),
  educ = sample(6:18, n, TRUE),
  x = round(rnorm(n), 2),
  pay = round(rexp(n) * 10, 1) * (runif(n) > 0.45),
  wed = rbinom(n, 1, 0.5),
  dose = sample(1:3, n, TRUE),
  sex = sample(c("f", "m"), n, TRUE),
  race = sample(c("asian", "black", "white"), n, TRUE),
  blood.type = sample(c("A", "B", "O"), n, TRUE),
  `heart rate` = round(rnorm(n, 70, 9)),
  check.names = FALSE
)
write.csv(made, "frame.csv", row.names = FALSE)
frame <- read.csv("frame.csv", check.names = FALSE)

# Rows beyond the range of `frame`, for the terms that must remember what they were fitted to.
outside <- frame[1:4, ]
outside$age <- c(10, 30, 55, 85)
write.csv(outside, "outside.csv", row.names = FALSE)

formulas <- c(
  "age + educ", ".", ". - age - race", ". - `heart rate` + log(age)", "age + educ - 1", "0 + race",
  "age:educ", "age * educ", "age * educ * x", "age * educ - educ", "age * race", "age:race",
  "age:sex", "sex:race", "sex * race", "sex * race - sex", "(age + educ):(x + wed)",
  "(age + educ + x)^2", "(age + educ + x + wed)^3 - age:x", "(age + sex + race)^2",
  "race + age %in% race", "age %in% race", "x %in% (age + educ)", "(age + x) %in% sex",
  "wed * age %in% educ", "race / age", "(sex + wed) / (age + x)", "age^2",
  "I(age^2)", "I(2 * x^2)", "I(-x^2 + age)", "I(2^-x)", "I(2^dose^2)", "I(age / educ * x)",
  "I(age %% 7) + I(age %/% 7)", "I(2 * age %% 7) + I((2 * age) %% 7) + I(-age %% 7)",
  "I(age / educ %/% 4 * 3)", "I(age > 40)", "(age > 40) + x", "I((age > 30) + (age > 50))",
  "I(age > 30 & educ < 12)", "I(age > 60 | educ < 12 & x > 0)", "I(!age > 40)",
  "I(!wed & sex != 'f')", "I(race == \"black\")", "I(race %in% c('asian', 'white'))",
  "I(!dose %in% c(1, 3))", "I(educ %in% 9:12)", "I(x * dose %in% 1:2)", "I(wed == TRUE)",
  "x:I(age > 40)", "x * I(age > 40)", "I(age - mean(age)) + I(age > median(age)) + I(x / sd(x))",
  "log(age) + sqrt(educ) + exp(x)", "log(age, 2) + log(educ, base = 10) + log1p(pay)",
  "log(`heart rate`) + blood.type", "abs(x) + floor(x) + ceiling(x) + round(x, 1)",
  "pmin(age, 50) + pmax(x, 0)", "ifelse(x > 0, age, educ)", "ifelse(pay > 0, log(pay), 0)",
  "ifelse(age < 30, 'young', ifelse(age < 55, 'middle', 'old'))",
  "factor(dose)", "as.factor(dose) * x", "factor(wed)", "relevel(factor(race), ref = 'white')",
  "as.numeric(factor(race, levels = c('white', 'asian', 'black')))", "interaction(sex, race)",
  "cut(age, 3)", "cut(educ, c(0, 9, 12, Inf))", "cut(educ, c(0, 9, 12, 20), right = FALSE)",
  "cut(x, quantile(x, seq(0, 1, 0.25)), include.lowest = TRUE)",
  "scale(age)", "scale(age, scale = FALSE) + scale(x, center = FALSE)",
  "poly(age, 2)", "poly(age, degree = 4)", "poly(age, 3, raw = TRUE)", "poly(log(age), 2) * sex",
  "poly(age, 2):poly(x, 2)", "bs(age)", "bs(age, df = 6)", "bs(age, 4, degree = 2)",
  "bs(age, knots = c(30, 50), degree = 1)", "bs(age, df = 5, intercept = TRUE)", "bs(pay, df = 7)",
  "ns(age)", "ns(age, 3)", "splines::ns(age, df = 5)", "ns(pay, 4)", "ns(age, 3):wed",
  "ns(age, knots = c(35, 50), Boundary.knots = c(25, 60))", "ns(age, 3, Boundary.knots = c(25, 60))"
)
remembering <- c("scale(age)", "poly(age, 3)", "bs(age, df = 5)", "ns(age, 4)")

columns <- function(matrix) {
  kept <- matrix[, colnames(matrix) != "(Intercept)", drop = FALSE]
  as.list(as.data.frame(signif(kept, 11)))
}
fitted <- function(terms) model.frame(as.formula(paste("t ~", terms)), frame)
inside <- function(terms) columns(model.matrix(terms(fitted(terms)), frame))
answers <- suppressWarnings(list(
  made_with = R.version.string,
  inside = sapply(formulas, inside, simplify = FALSE),
  outside = sapply(
    remembering, function(terms) columns(model.matrix(terms(fitted(terms)), outside)),
    simplify = FALSE
  )
))
write_json(answers, "model_matrices.json", digits = NA, auto_unbox = TRUE)
