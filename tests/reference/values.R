# Writes values.json from the simulated studies beside it. Run from the project's root.
library(msm)
library(survival)
here <- function(name) file.path("tests", "reference", name)

visits <- read.csv(here("simulated_visits.csv"))
visits$code <- match(visits$state, c("well", "ill", "dead"))
q <- rbind(c(0, .2, .05), c(.2, 0, .3), 0)
panel <- msm(code ~ time, id, data = visits, qmatrix = q, deathexact = 3, covariates = ~x,
             center = FALSE, control = list(fnscale = 500, reltol = 1e-14, maxit = 5000))

bouts <- read.csv(here("simulated_bouts.csv"))
bouts$ended <- duplicated(bouts$id, fromLast = TRUE)
rest <- subset(bouts, state == "rest")
cox <- coxph(Surv(stop - start, ended) ~ x, rest, cluster = id)
forward <- coxph(Surv(start, stop, ended) ~ x, rest, cluster = id)
weibull <- survreg(Surv(stop - start, ended) ~ x, rest)
curve <- survfit(Surv(stop - start, ended) ~ 1, rest)

jsonlite::write_json(list(
  versions = paste("msm", packageVersion("msm"), "survival", packageVersion("survival")),
  msm = list(loglik = c(logLik(panel)), estimates = unname(panel$estimates),
             se = unname(sqrt(diag(panel$covmat))),
             five_years = unname(pmatrix.msm(panel, 5, covariates = list(x = 1))[1, ])),
  reset = list(estimate = unname(coef(cox)), se = sqrt(c(cox$var))),
  forward = list(estimate = unname(coef(forward)), se = sqrt(c(forward$var))),
  weibull = list(shape = 1 / weibull$scale, effect = unname(-coef(weibull)[2] / weibull$scale)),
  kaplan_meier = head(summary(curve)$surv, 10)
), here("values.json"), auto_unbox = TRUE, digits = 10, pretty = TRUE)
