// A log search alert that fires for each service and rule with a new abort. See docs/guide/backends.md.

@description('The Application Insights resource that is the breaker workspace, in this resource group.')
param applicationInsightsName string

@description('The resource id of the action group to notify.')
param actionGroupId string

@description('The region of the Application Insights resource.')
param location string = resourceGroup().location

resource breaker 'Microsoft.Insights/components@2020-02-02' existing = {
  name: applicationInsightsName
}

// An abort can arrive late, so the query reads two days and keeps what came in lately. The minute of overlap is for an
// evaluation that starts late.
var newAborts = '| where arrived > ago(6m) | project service, rule, operation_Id'

resource alert 'Microsoft.Insights/scheduledQueryRules@2021-08-01' = {
  name: 'spanward-breaker-tripped'
  location: location
  kind: 'LogAlert'
  properties: {
    displayName: 'Spanward stopped a run'
    description: 'An agent run crossed its budget and was aborted. Its operation_Id is the trace id.'
    enabled: true
    severity: 2
    scopes: [breaker.id]
    evaluationFrequency: 'PT5M'
    windowSize: 'PT5M'
    overrideQueryTimeRange: 'P2D'
    autoMitigate: false
    criteria: {
      allOf: [
        {
          query: '${loadTextContent('aborts.kql')}${newAborts}'
          timeAggregation: 'Count'
          operator: 'GreaterThan'
          threshold: 0
          dimensions: [for column in ['service', 'rule']: { name: column, operator: 'Include', values: ['*'] }]
          failingPeriods: { numberOfEvaluationPeriods: 1, minFailingPeriodsToAlert: 1 }
        }
      ]
    }
    actions: { actionGroups: [actionGroupId] }
  }
}
