"""The members that join a table's networks: boosted trees and a linear model, and their blend."""
